"""A message's tokens as bytes: plain for the record of scans, compressed for the journal."""

import zlib
from collections.abc import Sequence

from nbfilter.tokens import Passage, Tokens

_MOST_BYTES = 8 * 1024 * 1024

# Primes the compressor with what most token lists hold. Part of the stored format: never change it.
_PRIMER = b" ".join(
    b"""cc:com content-disposition:inline content-transfer-encoding:7bit content-transfer-encoding:8bit
    content-transfer-encoding:base64 content-transfer-encoding:printable content-transfer-encoding:quoted
    content-type-shape:a/a;_a=a-a content-type-shape:a/a;_a="a-0-0" content-type:1 content-type:8859
    content-type:alternative content-type:ascii content-type:boundary content-type:charset content-type:html
    content-type:iso content-type:multipart content-type:plain content-type:text content-type:us content-type:utf
    date-shape:Aa,_0_Aa_0_0:0:0_+0 errors-to:admin errors-to:com from-shape:"Aa_Aa"_<a@a.a> from:com importance:normal
    in-reply-to:com link:com link:net link:org link:www. list-id:com list-unsubscribe:com list-unsubscribe:http
    list-unsubscribe:listinfo list-unsubscribe:mailman list-unsubscribe:mailto list-unsubscribe:request
    list-unsubscribe:unsubscribe message-id-shape:<0.0 message-id:com mime-version:0 mime-version:1 order:>From
    order:Cc>Subject order:Content-Transfer-Encoding>Sender order:Content-Type>Content-Transfer-Encoding order:Date>
    order:Errors-To>X-Beenthere order:From>To order:In-Reply-To>References order:List-Archive>Date
    order:List-Help>List-Post order:List-Id>List-Unsubscribe order:List-Post>List-Subscribe
    order:MIME-Version>Content-Type order:Message-Id>Mime-Version order:Precedence>List-Help order:Reply-To>User-Agent
    order:Sender>Errors-To order:Subject>Message-ID order:X-Mailman-Version>Precedence
    order:X-Priority>X-MSMail-Priority order:X-Mailer>X-MimeOLE part:text/html;utf-8;quoted-printable
    part:text/plain;iso-8859-1;7bit part:text/plain;us-ascii; precedence:bulk reply-to-shape:a@a.a reply-to:com
    sender:admin sender:com subject-shape:Aa:_Aa_a_a subject:re to-shape:<a@a.a> to:com user-agent:mozilla
    x-mailer:microsoft x-mailer:outlook x-mimeole:produced x-msmail-priority:normal x-priority:3
    a about after all also an and any are as at be because been but by can click com could do does don email even first
    for free from get good has have here how http https i if in information into is it just know like list mail mailing
    make me message more most my new no not now of on one only or other our out people please re really receive s see
    shape:(a shape:- shape:0 shape:0, shape:0. shape:> shape:A shape:A'a shape:Aa shape:Aa, shape:Aa. shape:Aa:
    shape:AaAa shape:a shape:a'a shape:a) shape:a, shape:a-a shape:a. shape:a: shape:a://a.a.a/a shape:a? shape:a@a.a
    should so some something subject t than thanks that the their them then there these they think this time to
    unsubscribe up us use using very want was way we well were what when where which who will with without work would
    wrote www you your""".split()
)


def join_tokens(tokens: Tokens, passages: Sequence[Passage] = ()) -> bytes:
    """A line for each section, and one for each passage, whose blocks have tabs between them."""
    return b"\n".join([*map(b" ".join, tokens), *(b"\t".join(map(b" ".join, passage)) for passage in passages)])


def split_tokens(joined: bytes) -> tuple[Tokens, list[Passage]]:
    """Tokenizer 1 had only the first two sections."""
    lines = joined.split(b"\n")
    lines += [b""] * (3 - len(lines))
    return Tokens(*map(bytes.split, lines[:3])), [list(map(bytes.split, each.split(b"\t"))) for each in lines[3:]]


def pack_tokens(tokens: Tokens) -> bytes:
    packer = zlib.compressobj(4, memLevel=5, zdict=_PRIMER)
    return packer.compress(join_tokens(Tokens(*map(sorted, tokens)))) + packer.flush()


def unpack_tokens(packed: bytes) -> Tokens:
    unpacker = zlib.decompressobj(zdict=_PRIMER)
    joined = unpacker.decompress(packed, _MOST_BYTES)
    if not unpacker.eof:  # only at the end is the checksum tested
        raise zlib.error("the tokens are cut short")
    return split_tokens(joined)[0]
