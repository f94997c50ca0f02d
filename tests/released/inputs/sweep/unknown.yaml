zzzzzz: 1
