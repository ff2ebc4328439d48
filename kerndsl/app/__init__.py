"""Spec files, tables, plots, the command line and the REPL."""
