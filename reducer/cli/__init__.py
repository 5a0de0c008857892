"""Arguments, the live view and step mode. Consumes events, decides nothing."""
