"""Runs a task's Compose file as sandboxes. The Inspect and Harbor providers are thin layers over this.

`reader` and `plan` turn files into a plan, and talk to no server. `images` builds what the plan needs. `stack` starts
and removes one copy of it, for one sample or trial, and each of its services is a `machine`.
"""
