"""Keys for code: a script, the datakiln modules that it imports, and the versions of some libraries."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

import xxhash

from datakiln.core.disk import write_json
from datakiln.core.keys import key_of
from datakiln.core.locations import PACKAGE, STORE
from datakiln.pipeline.store import syntax
from datakiln.pipeline.store.syntax import ModuleSyntax

# These start a stage and keep its files, but compute none of them.
NOT_COMPUTING = ("pipeline",)


class CodeKeys:
    """Works out the keys of code. Parsing is slow, so what was parsed is kept in the store, by the text's hash."""

    def __init__(self, output_dir: Path, package: Path = PACKAGE) -> None:
        self._package, self._cache_file = package, output_dir / STORE / ".code.json"
        self._parser_version = xxhash.xxh3_64_intdigest(Path(syntax.__file__).read_bytes())
        self._parsed: dict[str, ModuleSyntax] = {}
        with suppress(OSError, ValueError, TypeError, AttributeError):
            saved = json.loads(self._cache_file.read_bytes())
            self._parsed = {text_hash: ModuleSyntax(*parsed) for text_hash, parsed in saved.items()}
        self._saved_count = len(self._parsed)
        self._modules: dict[Path, tuple[str, set[Path]]] = {}
        self._digests: dict[Path, str] = {}
        self._files: dict[str, list[Path]] = {}

    def of_file(self, file: Path, libraries: Sequence[str] = (), modules: Sequence[str] = ()) -> str:
        """Return a key that changes with `file`, the dotted `modules`, all that they import, and `libraries`."""
        digests = [self._digest(root) for root in (file, *map(self._file_of, modules))]
        return key_of(ours=digests, libraries=list(map(_version, libraries)))

    def of_module(self, module: str, libraries: Sequence[str]) -> str:
        """Return the key that `of_file` gives the datakiln module of this dotted name."""
        return self.of_file(self._file_of(module), libraries)

    def save(self) -> None:
        """Keep what was parsed for later runs and for jobs, if the store can be written."""
        if len(self._parsed) != self._saved_count:
            with suppress(OSError):
                write_json(self._cache_file, self._parsed)
            self._saved_count = len(self._parsed)

    def _file_of(self, module: str) -> Path:
        stem = self._package.parent.joinpath(*module.split("."))
        return stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")

    def _digest(self, file: Path) -> str:
        """Return the digest of a module and of those that it imports, directly or not."""
        if file not in self._digests:
            seen, waiting = {file}, [file]
            while waiting:
                new = self._module(waiting.pop())[1] - seen
                seen |= new
                waiting += new
            self._digests[file] = key_of(modules=sorted(self._module(module)[0] for module in seen))
        return self._digests[file]

    def _module(self, file: Path) -> tuple[str, set[Path]]:
        """Return the digest of a module and its templates, and the files of the modules that it imports."""
        if file not in self._modules:
            digest, names = self._syntax(file)
            templates = [template.read_text("utf-8") for template in _templates(file.parent).get(file.stem, ())]
            imported = {path for name in names for path in self._files_of(self._absolute(name, file))}
            self._modules[file] = key_of(module=digest, templates=templates), imported
        return self._modules[file]

    def _syntax(self, file: Path) -> ModuleSyntax:
        source = file.read_bytes()
        text_hash = xxhash.xxh3_128_hexdigest(source, self._parser_version)
        if text_hash not in self._parsed:
            self._parsed[text_hash] = syntax.read_syntax(source)
        return self._parsed[text_hash]

    def _absolute(self, name: str, importer: Path) -> str:
        if not name.startswith("."):
            return name
        return resolve_name(name, ".".join(importer.parent.relative_to(self._package.parent).parts))

    def _files_of(self, name: str) -> list[Path]:
        """Return the files that importing this dotted name can run; none for a library or for the pipeline."""
        if name not in self._files:
            top, *parts = name.split(".")
            ours = top == self._package.name and not (parts and parts[0] in NOT_COMPUTING)
            self._files[name] = list(self._files_run_by(parts)) if ours else []
        return self._files[name]

    def _files_run_by(self, parts: Sequence[str]) -> Iterator[Path]:
        """Yield the files that importing `datakiln.<parts>` can run. The last part need not be a module."""
        folder = self._package
        for part in parts:
            if part == "*":
                break
            if not (folder / part).is_dir():
                module = folder / f"{part}.py"
                yield from [module] if module.is_file() else self._lazily_imported(folder, part)
                return
            folder /= part
            yield from filter(Path.is_file, [folder / "__init__.py"])
        yield from self._lazily_imported(folder)

    def _lazily_imported(self, folder: Path, attribute: str | None = None) -> Iterator[Path]:
        """Yield the files behind one name, or all names, that a package's stub lists for import upon first use."""
        if (stub := folder / "__init__.pyi").is_file():
            for name in self._syntax(stub).imports:
                if attribute in (None, name.rpartition(".")[2]):
                    yield from self._files_of(self._absolute(name, stub))


@cache
def _templates(folder: Path) -> dict[str, list[Path]]:
    """Return the folder's `<module>.*.j2` files, by module."""
    templates: dict[str, list[Path]] = {}
    for file in sorted(folder.glob("*.*.j2")):
        templates.setdefault(file.name.partition(".")[0], []).append(file)
    return templates


@cache
def _version(distribution: str) -> str | None:
    from importlib import metadata  # It takes 20 ms to import, and few stages need it.

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None
