"""The options of common Unix programs: which commands are known to write nothing and run nothing.

This is an allow-list. A program or an option that is not here is taken to act.
"""

import re
from collections.abc import Collection, Sequence

# No option makes these write a file or run a program.
ALWAYS_LOOKING = (
    "basename", "cat", "cd", "cmp", "comm", "cut", "df", "diff", "dirname", "du", "echo", "egrep",
    "fgrep", "grep", "head", "jq", "ls", "nl", "pwd", "readlink", "realpath", "rev", "stat", "tac",
    "tail", "tr", "true", "wc", "which",
)  # fmt: skip


def any_of(*patterns: str) -> str:
    return f"(?:{'|'.join(patterns)})"


def long_options(*names: str) -> str:
    """--NAME, or --NAME=VALUE."""
    return f"--{any_of(*names)}(?:=.*)?"


FIND_OPTIONS = any_of(
    "-i?(name|path|regex|wholename)",  # -iname
    "-(type|size|newer|empty|perm|user|executable)",
    "-[acm](time|min)",  # -mtime
    r"-\d+\w?",  # the -10k of -size -10k
    "-(maxdepth|mindepth|prune|quit|xdev|L)",
    "-(not|o|or|a|and)",
    "-(print|print0|printf|ls)",
)
RG_LETTER = "[a-yA-Z0-9.]"  # not z, which runs a program to decompress
RG_OPTIONS = any_of(
    f"-{RG_LETTER}+",  # -in
    f"-{RG_LETTER}*[gtTe].*",  # -g*.py, with its value joined on
    long_options(r"(no-)?(ignore[\w-]*|heading|filename|line-number|messages)"),  # --no-ignore-vcs
    long_options(r"files[\w-]*", "hidden", "i?glob", "type(-not)?"),  # --files-with-matches
    long_options("(word-|line-)?regexp", "fixed-strings", "multiline", "invert-match"),
    long_options("smart-case", "case-sensitive"),
    long_options("(after-|before-)?context", "max-(count|depth|columns)"),  # --max-count=3
    long_options("count(-matches)?", "only-matching", "color", "sort", "json", "vimgrep"),
)
GIT_OPTIONS = any_of(
    "-[a-zA-NP-Z0-9]+",  # -p or -5; not O, which names a pager
    "-[SGLUMC].*",  # -L1,20, with its value joined on
    long_options(r"no-[\w-]+"),  # --no-merges
    # Which commits, and which files.
    long_options("all", "since", "until", "after", "before", "author", "grep", "follow"),
    long_options("first-parent", "merges", "max-count", "reverse", "tags", "list"),
    long_options("cached", "staged", "diff-filter", "untracked-files", "ignored", "others"),
    long_options("exclude-standard"),
    # How they are shown.
    long_options("oneline", "graph", "decorate", "format", "pretty", "date", r"abbrev-\w+"),
    long_options("(short|num)?stat", "name-(only|status)", "summary", "count", "check"),
    long_options("patch", "unified", "word-diff", "color", "line-number", "heading"),
    long_options("short", "porcelain", "branch", "show-(toplevel|current)"),
    long_options("verify", "quiet", "always"),
)
GH_OPTIONS = any_of(
    r"-[a-vx-zA-Z]\d*",  # -c or -L5; not w, which opens a browser
    # Which ones.
    long_options("repo", "state", "status", "limit", "search", "label", "milestone", "draft"),
    long_options("author", "assignee", "mention", "user", "app", "base", "head", "branch"),
    long_options("workflow", "event", "commit", "created", "all", "job", "attempt", "required"),
    # How they are shown.
    long_options("json", "jq", "template", "color", "comments", "name-only", "patch", "verbose"),
    long_options("log(-failed)?", "exit-status", "watch", "interval", "fail-fast"),
)
# These only look as long as they have no other options.
LOOKING_OPTIONS = {
    "find": FIND_OPTIONS,
    "gh": GH_OPTIONS,
    "git": GIT_OPTIONS,
    "rg": RG_OPTIONS,
    "sed": "-[nEr]+",
    "sort": any_of("-[bdfghnruVz]*([kt].*)?", "--(numeric-sort|reverse|unique)"),  # -rnk2
    "test": "-[defrswxLnz]",
    "tree": any_of(r"-[adfiFLIP]+\d*", "--(dirsfirst|gitignore|noreport|prune)"),  # -L2
    "uniq": "-[cdiu]+",
}

GIT_LOOKING_COMMANDS = (
    "status", "log", "shortlog", "diff", "show", "blame", "ls-files", "ls-tree", "rev-parse",
    "merge-base",
)  # fmt: skip
# With any other word, these would make or change something.
GIT_LISTING = any_of(
    "branch( (-[arv]+|--all|--list|--show-current))*",  # branch -a -vv
    "remote( -v)?",
    "(stash|worktree) list",
    "tag( -l| --list)?",
)
GIT_GREP_PAGER = "-[^-]*O"  # -Oless, or -GOless
# With no other words, `git fetch` changes only git's copy of what a remote has.
GIT_FETCH_WORD = any_of(
    "-[pqtv]+",
    "--(all|prune|tags|no-tags|quiet|verbose|dry-run)",
    r"\w[\w./-]*",  # origin or main; with no colon, which makes a URL or names a branch to write
)
GH_LOOKING = any_of("pr (view|list|checks|diff)", "(issue|run) (view|list)")

# Each `+` after a quantifier forbids going back, which on a long script could take for ever.
SED_REGEX = r"/(?:[^/\\\[\n]|\\[^\nc])*+/"  # /^def /; no [ or \c, which could hide its end
SED_ADDRESS = any_of(r"\d++", r"\$", SED_REGEX)  # 12, $ or /^def /
SED_RANGE = rf"{SED_ADDRESS}(?:,\+?{SED_ADDRESS})?"  # 1,20 or /^def /,+5
SED_PRINT = rf" *+(?:{SED_RANGE})? *+[pq=] *+"  # 1,20p
SED_PRINTING_SCRIPT = rf"(?:{SED_PRINT}(?:;|\Z))++"  # 1,20p;30q


def only_looks(words: Sequence[str], expandable: Collection[str] = ()) -> bool:
    """Whether a simple command only looks, whatever the shell makes of its `expandable` words."""
    program, *arguments = words
    if program not in LOOKING_OPTIONS:
        return program in ALWAYS_LOOKING
    if program == "git":
        arguments = _from_git_command(arguments, expandable)
        if arguments[:1] == ["fetch"]:
            return all(re.fullmatch(GIT_FETCH_WORD, word) for word in arguments)
    if any(word in expandable and _may_become_option(word) for word in arguments):
        return False
    for option in filter(_is_option, arguments):
        if not re.fullmatch(LOOKING_OPTIONS[program], option, re.DOTALL):
            return False
    if program == "git":
        return _git_looks(arguments)
    if program == "gh":
        return bool(re.fullmatch(GH_LOOKING, " ".join(arguments[:2])))
    if program == "sed":
        return _sed_prints(arguments, expandable)
    if program == "uniq":
        return _uniq_prints(arguments, expandable)
    return True


def _is_option(word: str) -> bool:
    return word.startswith("-") and word not in ("-", "--")


def _operands(arguments: Sequence[str]) -> list[str]:
    return [word for word in arguments if not _is_option(word) and word != "--"]


def _may_become_option(word: str) -> bool:
    """Whether the shell may turn a word into an option.

    A variable may hold anything, and `*` may find a file that is named `-delete`.
    """
    return "$" in word or word.startswith(("*", "?", "[", "-"))


def _from_git_command(arguments: list[str], expandable: Collection[str]) -> list[str]:
    """git's arguments, without the `-C FOLDER` and `--no-pager` that may precede its command."""
    lengths = {"-C": 2, "--no-pager": 1}
    while arguments and arguments[0] in lengths:
        if any(word in expandable for word in arguments[:2]):
            break
        arguments = arguments[lengths[arguments[0]] :]
    return arguments


def _git_looks(arguments: Sequence[str]) -> bool:
    if not arguments:
        return False
    if arguments[0] == "grep":
        return not any(re.match(GIT_GREP_PAGER, word) for word in arguments)
    if arguments[0] in GIT_LOOKING_COMMANDS:
        return True
    return bool(re.fullmatch(GIT_LISTING, " ".join(arguments)))


def _sed_prints(arguments: Sequence[str], expandable: Collection[str]) -> bool:
    """sed's script can write a file or run a program, so it may have nothing but p, q and =."""
    operands = _operands(arguments)
    if not operands or operands[0] in expandable:
        return False
    return bool(re.fullmatch(SED_PRINTING_SCRIPT, operands[0]))


def _uniq_prints(arguments: Sequence[str], expandable: Collection[str]) -> bool:
    """uniq writes to a second file, which a pattern may find, or which may be `-c` after `--`."""
    if "--" in arguments or any(word in expandable for word in arguments):
        return False
    return len(_operands(arguments)) < 2
