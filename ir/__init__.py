"""The intermediate representations that every stage shares."""
