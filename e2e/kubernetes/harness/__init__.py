"""Drives the operator and the brokers as a user would: with kubectl, HTTP and pynsq."""
