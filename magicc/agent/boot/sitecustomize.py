"""Python runs this at start-up, because its folder is first on PYTHONPATH. Any Python must be able to parse it."""

# ruff: noqa: PTH100, PTH120, PTH123, UP004, UP031
# mypy: ignore-errors

import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))
HOME = os.path.dirname(os.path.dirname(os.path.dirname(HERE)))  # the folder that holds the package
OLDEST = (3, 11)


def give_up(why):
    """Say that this process is not watched, on stderr and to the parent, whose report must show the gap."""
    message = "process %d is not watched: %s\n" % (os.getpid(), " ".join(why.split()))
    for write in (append_unwatched, lambda text: sys.stderr.write("magicc: " + text)):
        try:
            write(message)
        except Exception:
            continue


def append_unwatched(text):
    with open(os.environ["MAGICC_UNWATCHED"], "ab") as file:
        file.write(text.encode("utf-8", "replace"))


class TooOld(object):
    """An import finder that finds nothing, and speaks up when torch is asked for."""

    def __init__(self):
        self.has_spoken = False

    def find_spec(self, name, *_):
        if name == "torch" and not self.has_spoken:
            self.has_spoken = True
            give_up("it runs Python %d.%d, and magicc needs %d.%d" % (sys.version_info[:2] + OLDEST))

    find_module = find_spec


class Attacher(object):
    """An import finder that calls the entry once torch is imported, and finds magicc where it is not installed."""

    def __init__(self, entry, argument):
        self.entry, self.argument = entry, argument
        self.importing = 0
        self.has_torch = self.has_entered = False

    def find_spec(self, name, path=None, target=None):
        is_ours = name == "magicc" or name.startswith("magicc.")
        if not is_ours and (name != "torch" or self.has_entered):
            return None
        if is_ours:
            from importlib.machinery import PathFinder

            spec = PathFinder.find_spec(name, path or [HOME])
        else:
            later = sys.meta_path[sys.meta_path.index(self) + 1 :]
            specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
            spec = next((spec for spec in specs if spec is not None), None)
        if spec is not None and hasattr(spec.loader, "exec_module") and not self.has_entered:
            spec.loader.exec_module = self.noticing(spec.loader.exec_module)
        return spec

    def noticing(self, execute):
        def exec_module(module):
            self.importing += 1
            try:
                execute(module)
            finally:
                self.importing -= 1
            self.has_torch = self.has_torch or module.__name__ == "torch"
            # If one of magicc's own modules imported torch, the entry has to wait until that module is whole.
            if self.has_torch and not self.importing:
                self.enter()

        return exec_module

    def enter(self):
        if self.has_entered:
            return
        self.has_entered = True
        module, _, name = self.entry.partition(":")
        try:
            getattr(__import__(module, fromlist=[name]), name)(self.argument)
        except Exception as error:
            give_up("%s: %s" % (type(error).__name__, error))


def attach():
    entry, _, argument = os.environ.get("MAGICC_ATTACH", "").partition(" ")
    if entry:
        finder = TooOld() if sys.version_info < OLDEST else Attacher(entry, argument)
        sys.meta_path.insert(0, finder)


def chain():
    """Import the sitecustomize that this one hides, under its own name."""
    this = sys.modules.pop("sitecustomize")
    ours = [(index, folder) for index, folder in enumerate(sys.path) if os.path.abspath(folder) == HERE]
    for _, folder in ours:
        sys.path.remove(folder)
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if "sitecustomize" not in str(error).split()[-1]:
            raise
    finally:
        # Inductor gives its compile processes this process's path.
        for index, folder in ours:
            sys.path.insert(index, folder)
        sys.modules.setdefault("sitecustomize", this)
        sys.modules["magicc_sitecustomize"] = this  # Python 2 empties a module that nothing refers to


if __name__ == "sitecustomize":
    attach()
    chain()
