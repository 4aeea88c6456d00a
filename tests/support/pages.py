"""Pages that hide a word, or only seem to. `{0}` stands for the word."""

_HIDING = """display:none | visibility:hidden | opacity:0 | opacity:1% | filter:opacity(0) | font-size:0
    | font-size:0em | font:0/0 serif | zoom:0.01 | color:white | color:#fdfdfd | color:transparent
    | color:hsl(0 0% 100%) | color:rgba(0,0,0,0) | -webkit-text-fill-color:#fff | background:#000
    | margin-left:9999px | line-height:0;overflow:hidden
    | color:navy;background-color:#000080
    | height:0;overflow:hidden | max-height:0;overflow:hidden | max-width:0;overflow:hidden
    | position:absolute;left:-9999px | position:fixed;top:-200em | position:relative;left:-999em | margin:0 0 0 -9999px
    | text-indent:-9999px | position:absolute;clip:rect(0,0,0,0) | clip-path:inset(100%) | transform:scale(0)
    | transform:translateX(-5000px) | content-visibility:hidden | DIS\\70LAY:/**/none
    | display:none!important;display:block"""
_SHOWING = """display:block | visibility:visible | font-size:16px | font:bold 15px/2 serif | color:black | color:#c00
    | background:white | color:#fff;background:#246 | height:0 | left:-9999px | opacity:.9 | font-size:90%
    | overflow:hidden | display:none;display:block | color:white;text-shadow:1px 1px #000 | margin:4px
    | height:0;overflow:hidden;padding-bottom:50px | color:#fff;background:oklch(30% .1 20)
    | position:absolute;left:50%;margin-left:-500px | color:#0000;background:#000;background-clip:text"""
HIDING, SHOWING = _HIDING.split("|"), _SHOWING.split("|")
WRAPPERS = [
    '<div style="{style}">{inside}</div>',
    '<span style="{style}">{inside}</span>',
    "<style>.c{n} {{{style}}}</style><div class='x c{n}'>{inside}</div>",
    "<style>div#i{n} {{{style}}} .c{n} {{color:#000}}</style><div id=i{n} class=c{n}>{inside}</div>",
    "<style>@media screen and (min-width:1px) {{ [data-n='{n}'] > div {{{style}}} }}</style>"
    "<div data-n={n}><div>{inside}</div></div>",
    "<style>@media print {{ .c{n} {{{style}}} }}</style><div class=c{n}>{inside}</div>",
]
MARKUP = [
    "<!-- x --!> {0}",
    '<img alt="><!--"> {0}',
    "<title><style></title> {0}",
    "<!--> {0}",
    "</body></html> {0}",
    "<div>" * 600 + "{0}",
    "<table><tr><td>" * 80 + "{0}",
    "<textarea><!--</textarea> {0}",
    "<svg><text y=20>{0}</text></svg>",
    "<noscript>{0}</noscript>",
    "<p hidden>x<p>{0}",
    "<p hidden style=display:block>{0}",
    "<font color=white><a href=x>{0}</a></font>",
    "<table bgcolor=003366><tr><td><font color=ffffff>{0}</table>",
    "<span hidden></span>" * 100 + "<div style=display:none>{0}</div>",
    "<font color=FFFFFF>{0}</font>",
    "<body text=white>{0}",
    "<table bgcolor=black><tr><td>{0}</table>",
    "<title>{0}</title>",
    "<template>{0}</template>",
    "<dialog>{0}</dialog>",
    "<!-- -- > {0} -->",
    "<style media=print>p {{ display:none }}</style><p>{0}",
    "<style>@supports (a:b) {{ p {{ display:none }} }}</style><p>{0}",
    "<style type=x>p {{ display:none }}</style><p>{0}",
    "<style>p, :bogus {{ display:none }}</style><p>{0}",
    "<style>p {{ display:none }}</style><p style=display:revert>{0}",
    "<style>p {{ opacity:0 }}</style><p style=all:unset>{0}",
    "<template><p>x</p><style>p {{ display:none }}</style></template><p>{0}",
    "<div><template shadowrootmode=open><p>{0}</p></template></div>",
    "<desc>{0}</desc>",
    "<p popover>{0}",
    "<style>u {{ display:inline-block;width:0;overflow:hidden }}</style><u>{0}</u>",
    "<a style=display:inline-block;color:#fff;background:#246>{0}</a>",
    "<svg><text y=20 display=none>{0}</text></svg>",
    "<table><td style=max-width:0;overflow:hidden;min-width:99px>{0}</table>",
    "<table><td style=height:0;overflow:hidden>{0}</table>",
    "<table><thead bgcolor=black><td style=color:white>{0}</table>",
    "<div style=font-size:100px><p style=font-size:.15em>{0}",
    "<style><!-- p {{ display:none }} --></style><p>{0}",
]


def nested(chance):
    """Up to three styles inside one another, which may hide or show again."""
    inside = " {0} "
    for n in range(chance.randint(2, 3)):
        style = chance.choice(chance.choice([HIDING, SHOWING])).strip()
        inside = chance.choice(WRAPPERS).format(style=style, inside="\0", n=n).replace("\0", inside)
    return inside.replace("{", "{{").replace("}", "}}").replace("{{0}}", "{0}")


def single(style):
    return "<div style='" + style.strip() + "'>{0}</div>"
