"""The parts that reports are made of: HTML, JSON, tables, pictures and shared sentences."""
