"""What the PTB tokenizer takes for a token. The rule with the longest match wins, and the earlier one on a tie."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from cutline.metrics.text import abbreviations
from cutline.metrics.text import characters as c


@dataclass
class Rule:
    """A pattern over a caption's shape. With a group, that is the token, and the rest only lengthens the match."""

    clues: str  # The rule is compiled and tried only on text that holds one of these characters. "" means always.
    pattern: str
    spell: Callable[[str], str] = str
    accepts: Callable[[re.Match[str]], bool] = bool

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile(self.pattern, re.ASCII)


def _respell(spellings: dict[str, str]) -> Callable[[str], str]:
    table = str.maketrans(spellings)
    return lambda token: token.translate(table)


def _word(token: str) -> str:
    return token.replace(c.SOFT_HYPHEN, "") or "-"


def _ampersands(token: str) -> str:
    return re.sub("(?i)&amp;", "&", token)


def _quotes(token: str) -> str:
    return _straighten(token.replace("&apos;", "'").replace("&quot;", "''"))


def _is_initial(match: re.Match[str]) -> bool:
    after = _NEXT_WORD.match(match.string, match.end())
    if after is None:
        return True
    if after[1].startswith("<"):
        return not re.compile(_TAG + _SPACE).match(match.string, after.start(1), match.endpos)
    return not (after[1][0].isupper() and after[1].lower() in abbreviations.SENTENCE_STARTS)


_straighten = _respell(
    dict.fromkeys("\x91‘‛‹", "`")
    | dict.fromkeys("\x92’›", "'")
    | dict.fromkeys("\x93“«", "``")
    | dict.fromkeys('\x94”»"', "''")
)
_keep_together = _respell({" ": c.NO_BREAK_SPACE})
_name_parentheses = _respell({"(": "-lrb-", ")": "-rrb-", " ": c.NO_BREAK_SPACE})
_name_symbol = _respell(
    {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
    | {"¢": "cents", "£": "#", "¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3"}
    | dict.fromkeys("\x80¤₠€", "$")
)

SPACES = f" \t\n{c.NO_BREAK_SPACE}{c.WIDE_SPACE}"
_SPACE = f"[{SPACES}]"
_GAP = f"[ {c.NO_BREAK_SPACE}]"
_NEXT_WORD = re.compile(f"{_SPACE}+([^{SPACES}]+)")

_DIGITS = f"0123456789{c.DIGIT}"
_DIGIT = f"[0-9{c.DIGIT}]"
_LETTER = f"[A-Za-z{c.LETTER}]"
_ALNUM = f"[A-Za-z0-9{c.LETTER}{c.DIGIT}]"
_ACCENT_ENTITY = "&[aeiouAEIOU](?i:acute|grave|uml);"
_WORD_LETTERS = f"A-Za-z{c.LETTER}{c.MARK}{c.SOFT_HYPHEN}"
_WORD_PART = f"(?:[{_WORD_LETTERS}]|{_ACCENT_ENTITY})(?:[{_WORD_LETTERS}0-9{c.DIGIT}]|{_ACCENT_ENTITY})*+"
_WORD = f"{_WORD_PART}(?:[.!?]{_WORD_PART})*"  # "dog.a" is one word.

_APOSTROPHES = f"'&{c.APOSTROPHE}"
_LOOSE_APOSTROPHES = f"{_APOSTROPHES}`{c.OPENING_QUOTE}"
_CURLY = f"(?:{c.APOSTROPHE}|&(?i:apos);)"
_APOSTROPHE = f"(?:['{c.APOSTROPHE}]|&(?i:apos);)"
_LOOSE_APOSTROPHE = f"(?:['`{c.APOSTROPHE}{c.OPENING_QUOTE}]|&(?i:apos);)"
_CLITIC = f"{_APOSTROPHE}(?i:[msd]|re|ve|ll)"
_NEGATION = f"[nN]{_LOOSE_APOSTROPHE}[tT]"

_INITIALS = r"[A-Za-z](?:\.[A-Za-z])+"
_COMPOUND_PART = f"(?:[dDoOlL]{_LOOSE_APOSTROPHE}{_ALNUM})?{_ALNUM}+"
_COMPOUND = f"{_COMPOUND_PART}(?:[-_{c.HYPHEN}]{_COMPOUND_PART})*"  # o'clock, t-shirt, 4x4
_DOTTED_COMPOUND = rf"[A-Za-z0-9][A-Za-z0-9.,{c.SOFT_HYPHEN}]*+(?:-(?:{_INITIALS}\.|[A-Za-z0-9{c.SOFT_HYPHEN}]+))+"
_SLASHED_PART = "[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}"
_JOINED_CAPITALS = "[A-Z]+(?:(?:&(?i:amp);|[+&])[A-Z]+)+"  # AT&T
_PAUSE = f"[,;:{c.IDEOGRAPHIC_COMMA}]"
_NAME_PART = f"(?:[{_WORD_LETTERS}0-9{c.DIGIT}]|{_ACCENT_ENTITY})++"
_EXTENSIONS = (
    "bat|bmp|c|cgi|class|cpp|dll|docx?|exe|gif|gz|h|html?|jar|java|jpe?g|mov|mp3|pdf|php|pl|png|ppt|ps|py|sql|tar|txt"
    "|wav|x|xml|zip"
)

_TAG_NAME = "[A-Za-z][A-Za-z0-9_:.-]*+"
_ATTRIBUTE = f"""{_TAG_NAME}(?: *= *(?:'[^']*'|"[^"]*"))?"""
_TAG = rf"<(?:[!?][A-Za-z-][^>\n]*+|{_TAG_NAME}(?: +{_ATTRIBUTE})* *+/?|/{_TAG_NAME}) *>"

_NOT_IN_URL = r' \t\n"<>|()'
_URL_END = f"[^{_NOT_IN_URL}.!?{{}},-]"
_URL_PATH = f"[^{_NOT_IN_URL}]+{_URL_END}"
_WWW_HOST = rf"(?i:www)\.(?:[^{_NOT_IN_URL}.!?{{}},]++\.)+[A-Za-z]{{2,4}}"
_BARE_HOST = rf"(?:[^{_NOT_IN_URL}`'!{{}}$,-_]++\.)+(?i:com|net|org|edu)"
_NOT_IN_EMAIL = f"{_NOT_IN_URL}{{}}{c.NO_BREAK_SPACE}"
_EMAIL = rf"(?:<|&(?i:lt);)?[A-Za-z0-9][^{_NOT_IN_EMAIL}]*@(?:[^{_NOT_IN_EMAIL}.]++\.)*[^{_NOT_IN_EMAIL}.]+>?"
_PHONE_GAP = f"[- {c.NO_BREAK_SPACE}]"
_PHONE = (
    rf"(?:\([0-9]{{2,3}}\){_GAP}?|\+{{0,2}}(?:[0-9]{{2,4}}{_PHONE_GAP})?[0-9]{{2,4}}{_PHONE_GAP})"
    f"[0-9]{{3,4}}{_PHONE_GAP}?[0-9]{{3,5}}"
)
_EYE = "[-^x=~<>']"
_QUOTE_MARKS = f"`{c.APOSTROPHE}{c.OPENING_QUOTE}{c.QUOTE}"

FUSED_WORDS = ("cannot", "gimme", "gonna", "gotta", "lemme", "wanna")  # Each splits after its third letter.

RULES = (
    Rule("+#", r"(?i:c\+\+|[cf]#)"),
    Rule("", f"(?i:(?={'|'.join(FUSED_WORDS)})(...)(?:not|..))"),
    Rule("'", "(?i:('t)(?:is|was))"),
    Rule("<", _TAG, _keep_together),
    Rule(f"&{c.DASH}", f"{c.DASH}|&(?i:md|mdash|ndash);", lambda _: "--"),
    Rule("&", "&(?i:amp);", _ampersands),
    Rule("&", "&(?i:ht|tl|ur|lr|qc|ql|qr|odq|cdq|#[0-9]+);"),
    # Words, with or without a clitic after them.
    Rule(_APOSTROPHES, f"({_WORD}){_CLITIC}", _word),
    Rule(_LOOSE_APOSTROPHES, f"([A-Za-z{c.SOFT_HYPHEN}]*[A-MO-Za-mo-z]{c.SOFT_HYPHEN}*){_NEGATION}", _word),
    Rule("", _WORD, _word),
    # Words that keep their apostrophe.
    Rule(_APOSTROPHES, f"{_APOSTROPHE}(?i:n{_APOSTROPHE}|em|till?|cause|[2-9]0s)"),
    Rule(_APOSTROPHES, f"{_CURLY}[nN]|'[nN](?={_SPACE})"),
    Rule(_APOSTROPHES, f"(?i:[ldj]|dunkin|somethin|ol){_APOSTROPHE}"),
    Rule(_LOOSE_APOSTROPHES, f"[A-HJ-XZn]{_LOOSE_APOSTROPHE}{_LETTER}{{2,}}"),
    Rule(_LOOSE_APOSTROPHES, f"{_LETTER}+[aeiouyAEIOUY]{_LOOSE_APOSTROPHE}[aeiouA-Z]{_LETTER}*"),
    Rule(_LOOSE_APOSTROPHES, rf"(?i:cont'd\.?|nor'easter|c'mon|e'er|s'mores|ev'ry|li'l|nat'l|o{_LOOSE_APOSTROPHE}o)"),
    Rule(_APOSTROPHES, f"([yY]{_APOSTROPHE}){_LETTER}"),
    # Addresses.
    Rule("/", f"(?i:https?)://[^{_NOT_IN_URL}{{}}]+{_URL_END}"),
    Rule(".", f"{_WWW_HOST}(?:/{_URL_PATH})?"),
    Rule(".", f"{_BARE_HOST}(?:/{_URL_PATH})?"),
    Rule("@", _EMAIL),
    Rule("@#", f"@[A-Za-z_][A-Za-z0-9_]*|#(?:[{_WORD_LETTERS}]|{_ACCENT_ENTITY})+"),
    # Clitics.
    Rule(_APOSTROPHES, f"({_CLITIC})[^A-Za-z]", _quotes),
    Rule(_LOOSE_APOSTROPHES, f"({_NEGATION})[^A-Za-z]", _quotes),
    # Numbers.
    Rule("-/", f"{_DIGIT}{{1,2}}[-/]{_DIGIT}{{1,2}}[-/]{_DIGIT}{{2,4}}"),
    Rule(_DIGITS, f"[-+]?(?:{_DIGIT}*(?:[.:,{c.SOFT_HYPHEN}{c.DIGIT_SEPARATOR}]{_DIGIT}+)+|{_DIGIT}+)", _word),
    Rule(c.SUPERSCRIPT + c.SUBSCRIPT, f"{c.SMALL_SIGN}?(?:{c.SUPERSCRIPT}+|{c.SUBSCRIPT}+)"),
    Rule(
        f"/{c.FRACTION_SLASH}",
        rf"(?:{_DIGIT}{{1,4}}{_PHONE_GAP})?{_DIGIT}{{1,4}}(?:\\?/|{c.FRACTION_SLASH}){_DIGIT}{{1,4}}",
        _keep_together,
    ),
    Rule("-&", r"(?i:-[lr][rsc]b-|(?:pro|anti)-|s&(?:amp;)?(?:p-500|ls))", _ampersands),
    Rule(_APOSTROPHES, f"({_APOSTROPHE}[0-9][0-9]){_SPACE}"),
    Rule("/", rf"{_SLASHED_PART}(?:\\?/{_SLASHED_PART}){{1,2}}"),
    Rule("$", r"[A-Z]*\$"),
    # Words that keep a period.
    Rule(".", r"(?s)((?i:ed\.d|ph\.d|[a-z]+)\.)..", accepts=lambda match: abbreviations.is_closing(match[1][:-1])),
    Rule(".", r"[A-Za-z]+\.", accepts=lambda match: abbreviations.is_title(match[0][:-1])),
    Rule(".", r"[A-Za-z]\.", accepts=_is_initial),
    Rule(".", rf"{_INITIALS}\."),
    Rule("-", rf"(?i:(?:canada|sino|korean|eu|japan|non)-u\.s|u\.s\.-u\.(?:k|s\.s\.r))(?:\.|(?={_SPACE}))"),
    Rule(_DIGITS, rf"((?i:{'|'.join(sorted(abbreviations.BEFORE_NUMBERS))})\.){_SPACE}?{_DIGIT}"),
    Rule(".", rf"({_WORD}\.){_PAUSE}", _word),
    Rule(".", rf"({_DOTTED_COMPOUND}\.){_PAUSE}", _word),
    Rule(".", rf"({_COMPOUND}\.){_PAUSE}"),
    Rule("+&", rf"({_JOINED_CAPITALS}\.){_PAUSE}", _ampersands),
    Rule(_DIGITS, _PHONE, _name_parentheses),
    Rule(_DIGITS, r"(?:\+{0,2}[0-9]{2,4}\.)?[0-9]{2,4}\.[0-9]{3,4}\.[0-9]{3,5}"),
    # Compounds.
    Rule(".", rf"((?:{_NAME_PART}\.)+(?i:{_EXTENSIONS}))[{SPACES}.?!,]"),
    Rule("-", _DOTTED_COMPOUND, _word),
    Rule("", _COMPOUND),
    Rule("+&", _JOINED_CAPITALS, _ampersands),
    # Emoticons.
    Rule(":;=", r"([<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]])[^A-Za-z0-9]", _name_parentheses),
    Rule("_(", rf"{_EYE}_{_EYE}|\({_EYE}[_.]?{_EYE}\)|\([\^x=~<>']-[\^x=~<>'`]\)", _name_parentheses),
    # Punctuation.
    Rule("&", "&(?i:lt);", lambda _: "<"),
    Rule("&", "&(?i:gt);", lambda _: ">"),
    Rule("&", "&(?i:nbsp);", lambda _: ""),
    Rule("-", "-+", lambda dashes: dashes if len(dashes) > 4 else "--"),
    Rule(f".{c.ELLIPSIS}", rf"\.{{3,5}}|(?:\.{_GAP}){{2,4}}\.|{c.ELLIPSIS}", lambda _: "..."),
    Rule("@#_*?!<>", r"@+|#+|_+|\*+|(?:\\\*){1,3}|[?!]+|<<|>>"),
    Rule("'", r"(')[A-Za-z][^ \t\n\xa0]"),  # It opens a quotation, so "'slow" holds no clitic.
    Rule(_APOSTROPHES, _CLITIC, _quotes),
    Rule(_LOOSE_APOSTROPHES, _NEGATION, _quotes),
    Rule(f"'\"&{_QUOTE_MARKS}", f"""[{_QUOTE_MARKS}]{{1,2}}|''?|"|&(?i:apos|quot);""", _quotes),
    Rule("", f"[!-~{c.SYMBOL}{c.SMALL_SIGN}{c.FRACTION_SLASH}{c.IDEOGRAPHIC_COMMA}]", _name_symbol),
)
