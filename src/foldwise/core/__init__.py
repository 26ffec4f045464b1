"""Plumbing: errors, the console, atomic files, records, tables and plug-ins."""
