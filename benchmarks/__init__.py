"""Measurements that run from a checkout. They are not installed."""
