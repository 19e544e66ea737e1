"""Markdown as models write it: finished, cut off, hostile, and drawn by a page's own renderer."""

import re

import pytest
from playwright.async_api import expect

from tests.servers import ROOT
from tests.services import node_module

pytestmark = pytest.mark.asyncio(loop_scope="session")

URL = "https://example.org/a"


def a(label, url=URL):
    return f'<a href="{url}">{label}</a>'


def code(text):
    return f"<pre><code>{text}</code></pre>"


def item(*blocks):
    return "<li>" + "".join(block if block[0] == "<" else f"<p>{block}</p>" for block in blocks) + "</li>"


def bullets(*items):
    return f"<ul>{''.join(items)}</ul>"


def table(head, *rows):
    cells = "".join(f"<th>{cell}</th>" for cell in head)
    body = "".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows)
    return f"<div><table><thead><tr>{cells}</tr></thead><tbody>{body}</tbody></table></div>"


CODE = {
    "```make\nall:\n\tcc\ta.c  \n\n\t\tb\n```": code("all:\n\tcc\ta.c  \n\n\t\tb"),
    "- Run:\n    ```\n    if a:\n      b\n    ```": bullets(item("Run:", code("if a:\n  b"))),
    "1. Run:\n   ```\n   \tb\n   ```": '<ol start="1">' + item("Run:", code("\tb")) + "</ol>",
    "- a\n\t- b\n\t\t```\n\t\t\tc\n\t\t```": bullets(item("a", bullets(item("b", code("\tc"))))),
    "- Run:\n  ```\n- x\n  y\n  ```\n- c": bullets(item("Run:", code("- x\n  y")), item("c")),
    "- ```\n  a\n  ```": f"<ul>{item(code('a'))}</ul>",
    "  ```\n  a\n   b\n  ```": code("a\n b"),
    "> ```\n> \ta\n> ```": "<blockquote>" + code("\ta") + "</blockquote>",
    "````\n```\na\n```\n````": code("```\na\n```"),
    "```markdown\n# a\n```py\nb\n```\n```\nc": code("# a\n```py\nb\n```") + "<p>c</p>",
    "Run:\n\n    a = b*c*d\n    # __x__\n\nc": "<p>Run:</p>" + code("a = b*c*d\n# __x__") + "<p>c</p>",
    "`` `a` `` `a  *b*` ```c```": "<p><code>`a`</code> <code>a  *b*</code> <code>c</code></p>",
}
MAIL = a("a_b@c.test", "mailto:a_b@c.test")
LINKS = {
    **{
        sentence.replace("@", URL): sentence.replace("@", a(URL))
        for sentence in ("请看 @，然后继续。", "请看@然后（@）「@」@を@,好", '@، “@” "@" @—so @🙂 [@] @[1]')
    },
    f"{URL}/北京。": a(f"{URL}/北京", f"{URL}/%E5%8C%97%E4%BA%AC") + "。",
    f"{URL}/Köln?a[]=1_2_": a(f"{URL}/Köln?a[]=1_2", f"{URL}/K%C3%B6ln?a[]=1_2") + "_",
    f"**{URL}**을": f"<strong>{a(URL)}</strong>을",
    f"[[1]]({URL})[[2]]({URL})": a("[1]") + a("[2]"),
    f"[a [b] **c**]({URL} 'd')": a("a [b] <strong>c</strong>"),
    f"[{URL}]({URL}) []({URL}) [![a]({URL}.png)]({URL})": f"{a(URL)} {a(URL)} {a('a')}",
    f"[a](<{URL} b>) [`c[0]`]({URL})": f"{a('a', URL + '%20b')} {a('<code>c[0]</code>')}",
    f'[a][X] [x][] [x] [y] m[0][1]\n\n[x]: {URL} "T"': f"{a('a')} {a('x')} {a('x')} [y] m[0][1]",
    f"So[1][2].\n[1]: {URL}\n[2]: <{URL}2>": f"So{a('[1]')}{a('[2]', URL + '2')}.",
    f"[1]: {URL}": f"[1]: {a(URL)}",
    f"\\[[1]({URL})\\]": f"[{a('1')}]",
    "[Note]: important": "[Note]: important",
    "www.a.test,": a("www.a.test", "https://www.a.test/") + ",",
    "a_b@c.test. **a_b@c.test** <a_b@c.test>": f"{MAIL}. <strong>{MAIL}</strong> {MAIL}",
}
EMPHASIS = {
    "**注意：**这是**“重点”**。": "<strong>注意：</strong>这是<strong>“重点”</strong>。",
    "**Total:**$5 or **$10**": "<strong>Total:</strong>$5 or <strong>$10</strong>",
    "**Total: **5, Tax: **1**": "<strong>Total: </strong>5, Tax: <strong>1</strong>",
    "**7$** and **8$**": "<strong>7$</strong> and <strong>8$</strong>",
    "**a\nb** ***c***": "<strong>a\nb</strong> <em><strong>c</strong></em>",
    "*(**d**)* un**believ**able": "<em>(<strong>d</strong>)</em> un<strong>believ</strong>able",
    "__a__ _b_ **c `**` d**": "<strong>a</strong> <em>b</em> <strong>c <code>**</code> d</strong>",
    r"a<br>b&nbsp;&amp;&#39;&#x41;&x; \[1\] c\
d": "a<br>b&nbsp;&amp;'A&amp;x; [1] c\nd",
}
BLOCKS = {
    "## a ##\nb\n===\nc\n---": "<h4>a</h4><h3>b</h3><p>c</p><hr>",
    "- [x] a\n- [ ] b": "<ul><li><span>☑</span><p>a</p></li><li><span>☐</span><p>b</p></li></ul>",
    "• a\n• b\n* * *": f"<ul>{item('a')}{item('b')}</ul><hr>",
    "1. a\n1. b\n7. c": f'<ol start="1">{item("a")}{item("b")}<li value="7"><p>c</p></li></ol>',
    "1. a\n  - b\n\n    c": f'<ol start="1">{item("a", "<ul>" + item("b", "c") + "</ul>")}</ol>',
    "a[^1] [^b]\n\n[^1]: *c*": "<p>a<sup>[1]</sup> [^b]</p><p>[1] <em>c</em></p>",
    "> [!NOTE]\n> a": "<blockquote><p><strong>NOTE</strong>\na</p></blockquote>",
    "|a|b|\n|-|-|\n|`x|y`|$|z|$|\n|`x\\|y`|1<br>2|": table(
        "ab", ["<code>x|y</code>", "<span>$|z|$</span>"], ["<code>x|y</code>", "1<br>2"]
    ),
}
WRITTEN = CODE | BLOCKS | {source: f"<p>{html}</p>" for source, html in (LINKS | EMPHASIS).items()}
KEPT = [
    r"\(a_1 * b_2 * \{c\}\) and \[ x_{1} \\ *y* \] and $a*b*c$ and $$\|x\|_2 \, *y*$$ and $ \{a\} *b* $",
    "$$\n\\begin{cases}\na \\\\\n- b_1 *c*\n\\end{cases}\n$$",
    "\\[\nx\n====\n+ \\{y\\}\n\\]",
    "2*3*4, (a+b)*(c+d)*2, x**2 + y**2, a_{i} + b_{j}, COUNT(*) and COUNT(*)",
    "j***@a.test, k***@b.test, **** 1234, ****1234, *.txt and *.md, ~5 to ~10, __init__.py, $5 and $10",
    "<b>a</b> <img src=x>",
]
CUT_OFF = {
    "I've refunded **24.90": "<p>I've refunded <strong>24.90</strong></p>",
    "a **": "<p>a</p>",
    "a **b ": "<p>a <strong>b</strong></p>",
    "a **b*": "<p>a <strong>b</strong></p>",
    "a **b**": "<p>a <strong>b</strong></p>",
    "**a *b ~~c `d*": "<p><strong>a <em>b <del>c <code>d</code></del></em></strong></p>",
    "- **a\n- **b": f"<ul>{item('**a')}{item('<p><strong>b</strong></p>')}</ul>",
    "a\n- **": "<p>a</p>",
    "a\n\n##": "<p>a</p>",
    "See [the **guide**](https://exam": "<p>See the <strong>guide</strong></p>",
    "```\na **b\n``": code("a **b\n"),
    "|a|\n|-|\n|**b": table("a", ["<strong>b</strong>"]),
    "2*3 and *.txt": "<p>2*3 and *.txt</p>",
}
HTML = """all => all.map(({innerHTML}) => innerHTML.replace(/ (dir|target|rel|class|style)="[^"]*"/g, ""))"""


async def show(server, sources):
    for source in sources:
        await server.message("text", {"text": source})
    await server.settle()
    return server.page.locator(".markdown")


async def with_registry(page, function, argument):
    """Call `function(registry, argument)` in the page."""
    script = f"""async (argument) => {{
        const {{ Registry }} = await import("/static/mekik/registry.js");
        return ({function})(new Registry(), argument);
    }}"""
    return await page.evaluate(script, argument)


async def test_what_models_write(page, server):
    await server.open()
    shown = await (await show(server, WRITTEN)).evaluate_all(HTML)
    assert dict(zip(WRITTEN, shown, strict=True)) == WRITTEN


async def test_formulas_and_signs_keep_every_character(page, server):
    await server.open()
    assert await (await show(server, KEPT)).all_text_contents() == KEPT


async def test_text_that_is_cut_off_shows_no_raw_markup(page, server):
    await server.open()
    draw = f"(registry, all) => ({HTML})(all.map((text) => registry.markdown(text, {{unfinished: true}})))"
    assert dict(zip(CUT_OFF, await with_registry(page, draw, list(CUT_OFF)), strict=True)) == CUT_OFF

    reply = (
        "## Done\n\n1. **Refund:** *24.90* for `ORD-42`\n   - ~~old~~ ***new***\n\n```\nx\n```\n> **a _b_**"
    )
    cuts = await with_registry(page, draw, [reply[:end] for end in range(len(reply))])
    assert [cut for cut in cuts if set(cut) & set("*_~`#")] == []


async def test_each_block_runs_in_the_direction_of_its_words(page, server):
    await server.open()
    hebrew = "# כותרת\n- ORD-42 הוחזר היום\n- OK\n\n|שם|מחיר|\n|-|-|\n|a|1|\n\n> ציטוט\n```\nx\n```\n42"
    shown = await show(server, [f"{hebrew}\n\nIn English, שלום is hello."])
    directions = await shown.locator("h3, li, table, blockquote, pre, :scope > p").evaluate_all(
        "all => all.map((each) => `${each.localName} ${getComputedStyle(each).direction}`).join()"
    )
    assert directions == "h3 rtl,li rtl,li rtl,table rtl,blockquote rtl,pre ltr,p rtl,p ltr"


async def test_no_kind_of_link_is_active_or_loads_anything(page, server):
    await server.open()
    bad = "javascript:alert(1)"
    sources = [f"[[1]]({bad})", f"[a](<{bad}>)", f"[a]\n\n[a]: {bad}", f"<{bad}>", "[a](&#106;avascript:x)"]
    shown = await show(server, [*sources, f"![a][b] &lt;img src=x&gt;\n\n[b]: {URL}"])
    await expect(shown.locator("[src]")).to_have_count(0)
    protocols = await shown.locator("a").evaluate_all("all => all.map((link) => link.protocol)")
    assert set(protocols) <= {"http:", "https:"}


async def test_long_runs_of_any_markup_overflow_no_stack(page, server):
    await server.open()
    pieces = ["*a ", "[", "[a](", "\\(", "$$ a", "\\``", " ", "> ", "- ", "|", "http://", "a@", "\n", "`a``"]
    draw = """(registry, pieces) => pieces.map((piece) => {
        const text = `start ${piece.repeat(50_000 / piece.length)} end`;
        return registry.markdown(`${text}\n${text.slice(6)}`, {unfinished: true}).textContent.slice(0, 5);
    })"""
    assert await with_registry(page, draw, pieces) == ["start"] * len(pieces)


async def test_a_pages_renderer_may_return_a_node_and_its_failure_costs_no_text(page, server, console):
    await server.open("chat.registerMarkdown((text) => text === 'node' ? new Option(text) : text.a.b);")
    shown = await (await show(server, ["node", "**b**"])).evaluate_all(HTML)
    assert shown == ["<option>node</option>", "<p><strong>b</strong></p>"]
    assert "renderer of Markdown failed" in console.pop()


@pytest.mark.slow
async def test_the_manuals_snippet_for_markdown_it(page, server):
    manual = (ROOT / "docs" / "javascript.md").read_text("utf-8")
    [snippet] = re.findall(r"```js\n(import markdownit.*?)```", manual, re.DOTALL)
    library = node_module("markdown-it/dist/browser/markdown-it.esm.min.mjs")
    await page.route(f"**/static/vendor/{library.name}", lambda route: route.fulfill(path=library))
    await server.open(snippet)
    shown = await show(server, [f"# שלום\n\n![a]({URL}) {URL} <img src=x>\nb\n\n|c|\n|-:|\n|d|"])
    await expect(shown).to_have_class("markdown custom")
    await expect(shown.locator("h3")).to_have_css("direction", "rtl")
    await expect(shown.locator("a[target=_blank]")).to_have_text(["a", URL])
    await expect(shown.locator("p")).to_contain_text("<img src=x>")
    await expect(shown.locator("td")).to_have_css("text-align", "end")
    await expect(shown.locator("img")).to_have_count(0)
