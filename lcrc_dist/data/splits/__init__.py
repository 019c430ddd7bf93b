"""Test protocols and validation splits."""
