"""The way in for tables, whether files or frames: cells, a tally of them, one set of rules, and stored rows."""
