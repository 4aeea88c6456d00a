"""Stores and backups as releases wrote them. Every later version must open them whole."""
