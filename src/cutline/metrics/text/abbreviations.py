"""The words after which the PTB tokenizer keeps a period, as observed by running it."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These may end a sentence, so they keep their period even when a letter follows it directly: "Inc.a".
CLOSING = _words("""
    al ala apr ariz assn aug bancorp bhd bldg blvd bros calif co colo conn corp cos ct dak dec esq est etc ext feb fla
    fri ga inc ind intl jan jr jul jun kan kans ky ltd mar md mich minn mo mon mont neb nev nov oct okla penn plc rd rt
    sep sept seq sq sr sys tel tenn thu thurs tue tues univ va vt wed wis wisc wyo ed.d ph.d
""")
CLOSING_IF_CAPITALISED = _words("ark az del ill la mass miss ore pa tex wash")
CLOSING_UNLESS_UPPER = _words("pte ptes pty ptys ppte pptes ppty pptys")

TITLES = _words("""
    adj adm adv alex assoc asst atty attys ave brig capt cf cie cmdr col comdr cpl dept det dr drs elec ens ft gen gov
    govs hon insp invt jos lieut lt maj messrs mlle mme mr mrs ms msgr mt natl pfc ph pres prof profs pvt rep reps rev
    sen sens sfc sgt spc st ste supt supts treas vs wm
""")
TITLES_UNLESS_UPPER = _words("mfg mtg")

BEFORE_NUMBERS = _words("art ca fig figs no nos op pp prop")

# Before one of these, the period after a single letter ends a sentence instead of marking an initial.
SENTENCE_STARTS = _words("""
    a about according additionally after an as at but earlier he her here however if in it last many more mr. ms. now
    once one other our she since so some such that the their then there these they this we what when while yet you
""")

ALL = CLOSING | CLOSING_IF_CAPITALISED | CLOSING_UNLESS_UPPER | TITLES | TITLES_UNLESS_UPPER | BEFORE_NUMBERS


def is_closing(word: str) -> bool:
    lower = word.lower()
    return (
        lower in CLOSING
        or (lower in CLOSING_IF_CAPITALISED and word[0].isupper())
        or (lower in CLOSING_UNLESS_UPPER and word.rstrip("sS")[-1].islower())
    )


def is_title(word: str) -> bool:
    return word.lower() in TITLES or (word.lower() in TITLES_UNLESS_UPPER and word[1].islower())
