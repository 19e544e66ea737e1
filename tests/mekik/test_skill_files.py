import pytest

from mekik_django.catalogs.skills import Skill, SkillError, skill_catalog, skill_source

CLEAN = "---\nname: refunds\ndescription: İade kuralları 返金\n---\n# Steps\n\nAsk\u2028first.\n"
EXPECTED = Skill("refunds", "İade kuralları 返金", "# Steps\n\nAsk\u2028first.")


def save(root, content=CLEAN, folder="refunds", name="SKILL.md"):
    file = root / folder / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return file


def header(*lines):
    return "\n".join(["---", "name: refunds", "description: d", *lines, "---"])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace("---\n", "--- \t\n\n"),
        CLEAN.replace("\n---\n", "\n...\n"),
        CLEAN.replace("description: ", "description: >\n  "),
    ],
)
def test_a_skill_reads_the_same_however_it_was_saved(tmp_path, content):
    save(tmp_path, content)
    assert skill_source(tmp_path).get("refunds") == EXPECTED


def test_the_file_name_may_have_any_letter_case(tmp_path):
    save(tmp_path, name="Skill.md")
    assert skill_source(str(tmp_path)).get("refunds") == EXPECTED


@pytest.mark.parametrize("allowed", ["Read  Bash", "[Read, Bash]"])
def test_every_scalar_stays_a_string_and_unknown_keys_are_ignored(tmp_path, allowed):
    metadata = "metadata: {version: 1.10, live: no}"
    save(tmp_path, header("license: 2", f"allowed-tools: {allowed}", "tags: [a]", metadata))
    assert skill_source(tmp_path).get("refunds") == Skill(
        "refunds",
        "d",
        license="2",
        allowed_tools=["Read", "Bash"],
        metadata={"version": "1.10", "live": "no"},
    )


@pytest.mark.parametrize(
    ("content", "code", "cause"),
    [
        ("", "missing_frontmatter", "line 1"),
        ("---\nname: refunds\n", "unterminated_frontmatter", "closes"),
        ("---\nname: refunds\ndescription: Use when: asked\n---", "invalid_frontmatter", "line 3"),
        ("---\n- a\n---", "invalid_frontmatter", "key: value"),
        (header("x: \0"), "invalid_frontmatter", "#x0000"),
        ("---\n---", "invalid_name", "name"),
        (CLEAN.replace("refunds", "Refunds"), "invalid_name", "'Refunds'"),
        (CLEAN.replace("refunds", "returns"), "name_mismatch", "'returns'"),
        ("---\nname: refunds\ndescription: ' '\n---", "invalid_description", "description"),
        (f"---\nname: refunds\ndescription: {'🎉' * 513}\n---", "invalid_description", "1024"),
        (header("metadata: {a: [b]}"), "invalid_field", "metadata"),
        (header("license: [a]"), "invalid_field", "license"),
        (header("allowed-tools: {a: b}"), "invalid_field", "allowed_tools"),
        (CLEAN.encode("utf-16"), "unreadable", "UTF-8"),
    ],
)
def test_a_bad_skill_is_reported_with_its_path_and_cause(tmp_path, content, code, cause):
    file = save(tmp_path, content)
    with pytest.raises(SkillError) as caught:
        skill_source(tmp_path)
    path, _, message = str(caught.value).partition(": ")
    assert (path, caught.value.code) == (str(file), code)
    assert cause in message


def test_a_later_root_wins_and_a_missing_one_is_logged(tmp_path, caplog):
    save(tmp_path / "a")
    save(tmp_path / "a", "old", name="note.md")
    save(tmp_path / "a", "no skill here", folder="notes", name="README.md")
    save(tmp_path / "b", header())
    save(tmp_path / "b", "new", name="note.md")
    source = skill_source([tmp_path / "a", tmp_path / "gone", tmp_path / "b"])
    assert skill_catalog(source) == [{"name": "refunds", "description": "d", "source": "server"}]
    assert source.read_resource("refunds", "note.md") == "new"
    assert str(tmp_path / "gone") in caplog.text


def test_naming_one_skill_instead_of_its_root_is_explained(tmp_path):
    file = save(tmp_path)
    with pytest.raises(SkillError, match="the folder above"):
        skill_source(file.parent)
    with pytest.raises(SkillError, match="not a folder"):
        skill_source(file)


@pytest.fixture
def folder(tmp_path):
    folder = save(tmp_path / "skills").parent
    save(folder, "\ufeffUp to 500 ₺.\r\n", folder="refs", name="policy.md")
    (tmp_path / "private.txt").write_text("private")
    (folder / ".env").write_text("hidden")
    (folder / "logo.png").write_bytes(b"\x89PNG")
    (folder / "alias.md").symlink_to("refs/policy.md")
    (folder / "out.txt").symlink_to(tmp_path / "private.txt")
    (folder / "up").symlink_to(tmp_path)
    (folder / "refs" / "cycle").symlink_to(folder)
    (folder / "loop").symlink_to("loop")
    (folder / "broken").symlink_to("nothing")
    return folder


def test_resources_are_the_visible_files_inside_the_folder(folder):
    source = skill_source(folder.parent)
    assert source.get("refunds").resources == ("alias.md", "logo.png", "refs/policy.md")
    for path in ("refs/policy.md", "./refs/policy.md", "alias.md"):
        assert source.read_resource("refunds", path) == "Up to 500 ₺.\n"


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("../../private.txt", "outside_skill"),
        ("out.txt", "outside_skill"),
        ("up/private.txt", "outside_skill"),
        ("/alias.md", "outside_skill"),
        ("alias.md\0", "outside_skill"),
        (".env", "unknown_resource"),
        ("refs", "unknown_resource"),
        ("loop", "unknown_resource"),
        ("", "unknown_resource"),
        ("\ud800", "unknown_resource"),
        ("logo.png", "unreadable"),
    ],
)
def test_any_other_path_is_refused_without_naming_the_server_folder(folder, path, code):
    with pytest.raises(SkillError) as caught:
        skill_source(folder.parent).read_resource("refunds", path)
    assert caught.value.code == code
    assert str(folder) not in str(caught.value)


def test_a_file_that_became_an_outside_link_after_start_up_is_refused(folder, tmp_path):
    source = skill_source(folder.parent)
    (folder / "alias.md").unlink()
    (folder / "alias.md").symlink_to(tmp_path / "private.txt")
    with pytest.raises(SkillError, match="outside"):
        source.read_resource("refunds", "alias.md")


def test_a_skill_folder_may_be_a_link_but_its_skill_file_may_not_lead_out(tmp_path):
    file = save(tmp_path / "real")
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "refunds").symlink_to(file.parent)
    assert skill_source(tmp_path / "a").get("refunds") == EXPECTED
    (tmp_path / "b" / "refunds").mkdir(parents=True)
    (tmp_path / "b" / "refunds" / "SKILL.md").symlink_to(file)
    with pytest.raises(SkillError, match="outside"):
        skill_source(tmp_path / "b")
