"""Generates mail whose cost could be a product of two sizes: of one large construct, and of many small ones."""

import base64
import quopri

_FILLERS = [
    *("a", "ab ", "a,", ".a ", "&amp;", "&#1;", "%25", "+ ", "аa", "\x1b$B"),
    *"<>&'\"/\\@%=;:(){}[]*~-\n \0éあ😀\u200b\u0301\ufdfaᴀ🇦",
    *("http://a.b/ ", "://", "www.", "https%3A%2F%2F", "aHR0cH", "a@", "xn--a.", "<!--", "-->", "/*", "@media{"),
    *("a{}", "color:#fff;", "var(--a)", "c{n} ", ".c{n},", ".c{n} ", "[a{n}]", "#i{n} ", "a{n}=b ", "--v{n}:a;"),
    *("w{n} ", "http://h{n}.example/ ", "http://é{n}.example ", "color:rgb({n},0,0);", "p{{content:'{n}'}}"),
    *("a," * 1000 + "a{top:0}", "a " * 90 + "{top:0}", "p{{color:rgb({n},1,1);background:rgb(1,{n},1)}}"),
    *(".c{n}{{color:hsl({n} 1% 1%)}}", "*{{top:{n}px}}", "@media a{n}{{p{{top:0}}}}"),
]
# `{}` stands for the filler.
_LARGE_CONSTRUCTS = """{} | <a href="{}"> | <a href="http://{}"> | <a href="http://a.b/{}"> | <b class="{}">
    | <div class="{}"> | <font color="{}"> | <i style="{}"> | <b {}> | <body {}> | <b id="{}"> | <img alt="{}">
    | <div id="{}" a1="x"> | <style>{}</style> | <style>{}{{display:none}}</style> | <style>p{{{}}}</style>
    | <style media="{}">p{{top:0}}</style> | <style>@media {}{{p{{color:red}}}}</style> | <!--{}-->
    | <!--[if mso]>{}<![endif]--> | <!--[if {} | <video>{}</video> | <title>{} | <div hidden>{}</div> | <svg><desc>{}
    | <textarea>{} | <iframe>{} | <template shadowrootmode=open>{} | <a href="https://urldefense.com/v3/__{}">
    | https://a.protection.sophos.com?u={} | <select><option>{}"""
_REPEATED_CONSTRUCTS = """<p>x | <p class=c{n}>x | <div> | <b id={n}> | <b>x</b> | <a href=//h{n}.example>x
    | <a><div> | x</b> | <table><td> | <tr>x | <li>x | <option selected>x | <video> | <template>
    | <template shadowrootmode=open> | <svg> | <svg><a> | <svg><desc> | <title>x</title>
    | <style>p{{top:{n}px}}</style> | <style>.c{n} *{{display:none}}</style> | <!--[if mso]>x--> | <!---->
    | <p style=color:#{n}>x | <i style=display:block>x | <div style=display:inline>x | <div class=c{n}>x
    | <p hidden>x | <font color=c{n}>x | <img src={n} alt=x> | <body a{n}> | </p> | <dialog> | <button>x | <a>
    | <div a{n}=x id=i{n}> | <form action=x>"""
_HEADERS = """From Subject To Reply-To Message-ID References Content-Type Content-Disposition DKIM-Signature Return-Path
    Authentication-Results List-Unsubscribe Content-Transfer-Encoding"""
_LINK_TEMPLATES = [
    "http://a{n}.example/",
    "http://a{n}.b/?u=https:/%25",
    "https://{n}.trendmicro.com/?u=https%25253A%25252F",
]
_PART_HEADS = [
    "",
    "Content-Type: text/html\n",
    "Content-Type: text/html; charset=iso-2022-jp\n",
    "Content-Type: text/plain; charset=x{n}; format=flowed; delsp=yes\n",
    "Content-Type: message/rfc822\n",
    "Content-Type: multipart/alternative; boundary=b{n}\n\n--b{n}\n",
    "Content-Transfer-Encoding: base64\n",
    "Content-Disposition: attachment; filename*=utf-8''{n}.html\n",
]
_MAX_CHARACTERS = 3_000_000


def _repeat(template, count):
    if "{n}" not in template:
        return template * min(count, _MAX_CHARACTERS // len(template))
    return "".join(template.format(n=n) for n in range(min(count, _MAX_CHARACTERS // len(template) // 2)))


def _choose_count(rng):
    """Often just under a budget, where the cost is highest."""
    return rng.choice(
        [int(10 ** rng.uniform(0, 6.3)), int(10 ** rng.uniform(3, 6.3)), rng.choice([140, 400, 1200, 2500, 3900, 7900])]
    )


def _choose(rng, alternatives):
    return rng.choice(alternatives.split("|")).strip()


def _generate_filler(rng):
    return _repeat(rng.choice(_FILLERS), _choose_count(rng))


def _generate_text(rng):
    pieces = [_choose(rng, _LARGE_CONSTRUCTS).format(_generate_filler(rng)) for _ in range(rng.randint(0, 2))]
    if rng.random() < 0.15:  # many distinct links, each of which is large
        template = rng.choice(_LINK_TEMPLATES) + _generate_filler(rng)[: rng.choice([300, 3900])].replace(
            "{", ""
        ).replace("}", "")
        pieces.append(_repeat(f"<a href='{template}'>{template} ", _choose_count(rng)))
    pieces += [_repeat(_choose(rng, _REPEATED_CONSTRUCTS), _choose_count(rng)) for _ in range(rng.randint(1, 3))]
    if rng.random() < 0.5:
        rng.shuffle(pieces)
    return "<p>" * rng.randint(0, 1) + "".join(pieces)


def generate_message(rng):
    head = "From: a@b.example\n"
    if rng.random() < 0.25:
        value = _generate_filler(rng)[: rng.choice([2000, 50_000, 1_000_000])].replace("\n", "\n ")
        header = f"{rng.choice(_HEADERS.split())}: {value}\n"
        head = header * min(_choose_count(rng), _MAX_CHARACTERS // len(header)) + head
    head = f"Authentication-Results: mx; dkim=pass header.d=b.example\n{head}"
    body = _generate_text(rng).encode()
    if rng.random() < 0.25:
        part_head, content = rng.choice(_PART_HEADS), body[: _choose_count(rng)]
        part_count = min(_choose_count(rng), 3 * _MAX_CHARACTERS // (len(content) + 100))
        parts = (b"--b\n%b\n%b\n" % (part_head.format(n=n).encode(), content) for n in range(part_count))
        return f"{head}Content-Type: multipart/mixed; boundary=b\n\n".encode() + b"".join(parts)
    encoding, encode = rng.choice(
        [("8bit", bytes)] * 4 + [("base64", base64.encodebytes), ("quoted-printable", quopri.encodestring)]
    )
    media_type = rng.choice(["text/html"] * 6 + ["text/plain", "multipart/mixed"])
    charset = rng.choice(["utf-8"] * 4 + ["", "shift_jis", "utf-7", "utf-16", "gb18030"])
    head += f"Content-Type: {media_type}; charset={charset}\nContent-Transfer-Encoding: {encoding}\n\n"
    return head.encode() + encode(body)
