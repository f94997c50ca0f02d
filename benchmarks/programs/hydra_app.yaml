case: 0
