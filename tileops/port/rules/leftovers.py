def leftovers(text, path):
    return []
