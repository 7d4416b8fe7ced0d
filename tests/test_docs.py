"""The documentation's keys, links, paths, Python names and quoted messages match the code."""

import pkgutil
import re

import gymnasium
import pytest

from auxnav.configs.recipe import Recipe
from auxnav.training.auxiliary.loader import list_builtin_tasks
from tests.helpers.paths import REPOSITORY_ROOT

DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"
MANUAL_PAGES = [REPOSITORY_ROOT / "README.md", *sorted(DOCS_DIRECTORY.glob("*.md"))]
DEVELOPER_PAGES = [DOCS_DIRECTORY / "architecture.md", DOCS_DIRECTORY / "contributing.md"]
SUBPACKAGES = sorted(path.parent.name for path in REPOSITORY_ROOT.glob("auxnav/*/__init__.py"))
SOURCE_PATH_PATTERN = re.compile(
    r"(?<![\w./-])(?:\.ci|agent|auxnav|benchmarks|configs|docs|local_eval|submission|tests|training)/[\w./-]*"
)
# A path component in uppercase, as in `auxnav/tasks/NAME.py`.
PLACEHOLDER_PATTERN = re.compile(r"/[A-Z]+\b")
GYMNASIUM_IDS = set(gymnasium.registry)  # `auxnav/PointNav-v0` has the form of a source path.


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def list_code_spans(page):
    return re.findall(r"`([^`]+)`", read_prose(page))


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def list_recipe_keys():
    """Return the public keys of a recipe, such as `steps` and `aids.forgiving`."""
    keys = []
    for key, value in Recipe().model_dump().items():
        if isinstance(value, dict) and value:
            keys += [f"{key}.{subkey}" for subkey in value]
        else:
            keys.append(key)
    return keys


def is_importable(dotted_name):
    """Return whether `dotted_name`, with or without the prefix `auxnav.`, is a module or an attribute."""
    try:
        pkgutil.resolve_name(f"auxnav.{dotted_name.removeprefix('auxnav.')}")
    except (ImportError, AttributeError):
        return False
    return True


def read_sources(directory):
    return "\n".join(path.read_text() for path in directory.rglob("*.py"))


@pytest.fixture(scope="module")
def package_source():
    return "\n".join(read_sources(REPOSITORY_ROOT / "auxnav" / name) for name in SUBPACKAGES)


def test_recipes_page_lists_every_key_and_builtin_task():
    text = (DOCS_DIRECTORY / "recipes.md").read_text()
    names = [*list_recipe_keys(), *list_builtin_tasks()]
    assert "aids.forgiving" in names
    assert [name for name in names if f"`{name}" not in text] == []


def test_readme_links_to_every_page():
    readme = (REPOSITORY_ROOT / "README.md").read_text()
    assert [page.name for page in DOCS_DIRECTORY.glob("*.md") if f"(docs/{page.name})" not in readme] == []


def test_links_resolve_to_files_and_headings():
    links = [
        (page, path, anchor)
        for page in [*MANUAL_PAGES, REPOSITORY_ROOT / "CHANGELOG.md"]
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", read_prose(page))
    ]
    broken_links = []
    for page, path, anchor in links:
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(f"{page.name}: {path}#{anchor}")
    assert links
    assert broken_links == []


def test_source_paths_exist():
    paths = {path for page in MANUAL_PAGES for path in SOURCE_PATH_PATTERN.findall(page.read_text())}
    concrete_paths = {path for path in paths - GYMNASIUM_IDS if not PLACEHOLDER_PATTERN.search(path)}
    assert "tests/test_import_layers.py" in concrete_paths
    assert {path for path in concrete_paths if not (REPOSITORY_ROOT / path).exists()} == set()


def test_is_importable_rejects_missing_modules_and_attributes():
    assert is_importable("agent.policy.Policy.step")
    assert not is_importable("agent.policy.Policy.missing")
    assert not is_importable("agent.missing.Policy")


def test_dotted_names_are_importable():
    # Only the developer pages omit the prefix. Elsewhere, `agent.map` is a recipe key.
    absolute_pattern = re.compile(r"auxnav(\.\w+)+")
    relative_pattern = re.compile(rf"({'|'.join(SUBPACKAGES)})(\.\w+)+")
    names = set()
    for page in MANUAL_PAGES:
        names.update(filter(absolute_pattern.fullmatch, list_code_spans(page)))
    for page in DEVELOPER_PAGES:
        names.update(filter(relative_pattern.fullmatch, list_code_spans(page)))
    names -= {"agent.json", *list_recipe_keys()}
    assert "agent.policy.Policy.step" in names
    assert {name for name in names if not is_importable(name)} == set()


def test_developer_pages_use_existing_identifiers(package_source):
    identifiers = set(re.findall(r"\w+", package_source + read_sources(REPOSITORY_ROOT / "tests/helpers")))
    names = {span for page in DEVELOPER_PAGES for span in list_code_spans(page) if span.isidentifier()}
    external_names = {"DistributedDataParallel", "chromium", "multiprocessing"}
    assert names
    assert names - external_names - identifiers == set()


def test_troubleshooting_quotes_existing_messages(package_source):
    messages = re.findall(r'"([^"]+)"', read_prose(DOCS_DIRECTORY / "troubleshooting.md"))
    # The loss's value is interpolated. tests/training/test_train.py checks that message.
    messages.remove("is nan")
    assert messages
    assert [message for message in messages if message not in package_source] == []
