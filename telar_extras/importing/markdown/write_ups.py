"""A post-mortem or a form may hold a checklist. That does not make it a list of jobs."""

import os
from collections.abc import Sequence

from telar import BadInput, spoken
from telar_extras.importing.items import Item
from telar_extras.importing.markdown.blocks import Document
from telar_extras.importing.markdown.folders import is_guide, stem
from telar_extras.importing.markdown.matter import Matter
from telar_extras.importing.markdown.words import listed, opens_with, says


def _is_a_list(path: str, document: Document, jobs: Sequence[Item]) -> bool:
    """Whether it says that it is one, or numbers its jobs as T001 or API-7."""
    is_named_so = any(
        opens_with(name, "lists", "write_ups") for name in (stem(path), document.title)
    )
    return is_named_so or all(job.name for job in jobs)


def _telling_headings(document: Document) -> set[str]:
    """Its headings and bold labels such as `Root cause`."""
    telling = set()
    for block in document.blocks:
        name = block.lead.partition(":")[0].lstrip("0123456789")
        is_a_label = block.kind == "heading" or block.lead.startswith("**")
        if is_a_label and len(name.split()) <= 6 and opens_with(name, "headings", "write_ups"):
            telling.add(name)
    return telling


def _sign(path: str, document: Document, jobs: Sequence[Item]) -> str:
    """What shows that it is a write-up, if anything does."""
    if Matter(document.matter).has(*listed("matter", "one_lesson"), "globs", "applyto"):
        return "its front matter"
    if _is_a_list(path, document, jobs):
        return ""
    if is_guide(path) or says(stem(path).replace("-", " "), "names", "write_ups"):
        return "its name"
    if says(document.title, "names", "write_ups"):
        return "its title"
    folders = listed("write_ups", "folders") + listed("places", "write_ups")
    if os.path.basename(os.path.dirname(os.path.abspath(path))).lower() in folders:
        return "its folder"
    return "its headings" if len(_telling_headings(document)) > 1 else ""


def refuse_write_up(path: str, document: Document, jobs: Sequence[Item]) -> None:
    if sign := _sign(path, document, jobs):
        raise BadInput(
            f"By {sign}, {path} is a write-up or a form that has a checklist in it,"
            " and no list of jobs. Nothing was stored.",
            spoken(
                "To keep what it teaches, add --tipo leccion."
                " To make a job of each box, add --tipo trabajo."
            ),
        )
