"""The record of what was decided about each message."""
