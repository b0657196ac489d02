"""Sandlot's own clients and the official MCP ones, driven as their users drive them."""
