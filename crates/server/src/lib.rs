//! Sandlot's doors: REST, MCP, previews and the dashboard.
