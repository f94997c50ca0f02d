"""What a rank does: bind, limit, warm up, measure, record, restore."""
