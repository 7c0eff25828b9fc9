"""Encoders, and the model that joins them to a fusion, a task and a substrate."""
