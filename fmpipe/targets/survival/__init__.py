"""The time until an event: its labels, and how they are learned and measured."""
