"""Runs clang-tidy on source files, many to a translation unit.

Most of its time goes to the standard headers, which a batch reads only once. A batch is the text of
its files joined, and does not include them, as some checks look only at the main file.
"""

import bisect
import itertools
import re
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from compile_commands import ROOT, run_linter

# The newer one does not search system headers for what it would not report, which is far quicker.
CLANG_TIDY = "clang-tidy-22" if shutil.which("clang-tidy-22") else "clang-tidy-19"
LARGEST_BATCH = 48
NAMESPACE = re.compile(r"^(?:using )?namespace ([\w:]+)(?: \{|;)$", re.MULTILINE)
# A macro ahead of an include changes what that header means.
MACRO_BEFORE_INCLUDE = re.compile(r"^#define.*^#include", re.MULTILINE | re.DOTALL)
# Highway includes such a file again for each instruction set, and a program has one entry point.
ALONE = re.compile(r"foreach_target\.h|^int main\(|LLVMFuzzerTestOneInput", re.MULTILINE)
FILE_AT_FAULT = re.compile(
    r"^In file included from (\S+?):\d+:$(?=(?:\nIn file .*)*\n\S+ error)|^(\S+?):\d+:\d+: error",
    re.MULTILINE,
)
# After any change of macros, readability-duplicate-include forgets the includes so far.
SEPARATOR = "#define KEEL_NEXT_FILE\n#undef KEEL_NEXT_FILE\n"


@dataclass
class Source:
    path: Path
    flags: list[str]

    def __post_init__(self) -> None:
        self.text = self.path.read_text(encoding="utf-8")
        namespace = NAMESPACE.search(self.text)
        # Files of one namespace understand a name alike. One with none may be a program.
        self.namespace = namespace[1] if namespace else ""
        self.must_be_first = bool(MACRO_BEFORE_INCLUDE.search(self.text))
        self.must_be_alone = not namespace or bool(ALONE.search(self.text))

    def can_join(self, batch: list["Source"]) -> bool:
        return (
            len(batch) < LARGEST_BATCH
            and not (self.must_be_first or self.must_be_alone or batch[0].must_be_alone)
            and self.namespace == batch[0].namespace
        )


def batches_of(sources: list[Source]) -> list[list[Source]]:
    batches: list[list[Source]] = []
    for source in sorted(sources, key=lambda source: not source.must_be_first):
        if (batch := next(filter(source.can_join, batches), None)) is None:
            batches.append(batch := [])
        batch.append(source)
    return sorted(batches, key=len, reverse=True)


def run_on(batch: list[Source], command: list[str]) -> str:
    """What the command says of the batch if it fails, with each line given in its own file."""
    texts = [source.text + SEPARATOR for source in batch]
    starts = [0, *itertools.accumulate(text.count("\n") for text in texts)]
    flags = dict.fromkeys(flag for source in batch for flag in source.flags)
    with tempfile.NamedTemporaryFile("w", suffix=".cpp", encoding="utf-8") as unit:
        unit.writelines(texts)
        unit.flush()
        name = unit.name if len(batch) > 1 else str(batch[0].path)
        words = [word.replace("{}", name) for word in command]
        done = subprocess.run([*words, "-w", *flags], capture_output=True, text=True)

    def locate(match: re.Match[str]) -> str:
        index = bisect.bisect_left(starts, int(match[1])) - 1
        return f"{batch[index].path}:{int(match[1]) - starts[index]}"

    said = done.stdout + done.stderr or f"{words[0]} failed on {batch[0].path}\n"
    return re.sub(rf"{re.escape(unit.name)}:(\d+)", locate, said) if done.returncode else ""


def split_until_it_parses(batch: list[Source]) -> list[list[Source]]:
    """Separates files whose private names clash, which a unity build rules out within a folder."""
    if len({source.path.parent for source in batch}) == 1:
        return [batch]
    if not (errors := run_on(batch, ["clang++-19", "-fsyntax-only", "{}"])):
        return [batch]
    at_fault = {here or includer for includer, here in FILE_AT_FAULT.findall(errors)}
    moved = [source for source in batch[1:] if str(source.path) in at_fault] or batch[1::2]
    kept = [source for source in batch if source not in moved]
    return split_until_it_parses(kept) + split_until_it_parses(moved)


def problems(flags: dict[Path, list[str]], jobs: int = 1) -> str:
    command = [CLANG_TIDY, "--quiet", f"--config-file={ROOT / '.clang-tidy'}", "{}", "--"]
    batches = batches_of([Source(*item) for item in flags.items()])
    with ThreadPoolExecutor(jobs) as pool:
        parsed = itertools.chain.from_iterable(pool.map(split_until_it_parses, batches))
        return "".join(pool.map(lambda batch: run_on(batch, command), parsed))


if __name__ == "__main__":
    run_linter(problems, __doc__)
