"""Plain records that several layers share."""
