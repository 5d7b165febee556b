"""Inventory and job files, read into typed models."""
