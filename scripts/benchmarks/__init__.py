"""Sandlot beside the bare runtimes. Run it with scripts/bench."""
