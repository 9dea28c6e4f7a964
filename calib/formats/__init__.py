"""Readers and writers: tables, measurements, stored results and exports."""
