"""Helpers and data of the tests of local sandboxes."""
