"""The milter protocol. No other package knows pymilter."""
