"""Localization and mapping from angles of arrival."""
