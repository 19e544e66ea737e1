"""Runs turns: takes their leases, drives their graphs, and picks up those that another process dropped."""
