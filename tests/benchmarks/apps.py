def sweep_of(*apps):
    """The arguments for one campaign of what `user.app` gave. They are app0, app1 and so on."""
    names = (app[-1].removeprefix("benchmark=") for app in apps)
    return "-m", *apps[0][:-1], f"benchmark={','.join(names)}"
