"""Scores of translations, from 0 to 100."""

import collections
import functools
import itertools
import statistics
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import regex

from fusion_jax.data.subwords import normal_form
from fusion_jax.tasks.translation.languages import stemmer_of, tokeniser_of


def bleu(
    references: Sequence[str],
    translations: Sequence[str],
    language: str,
    tokenised: bool,
    order: int = 4,
) -> float:
    references, translations = _in_one_form(references, translations)
    return float(_scorer(language, tokenised, order).corpus_score(translations, [references]).score)


def subset_bleu(
    references: Sequence[str],
    translations: Sequence[str],
    language: str,
    tokenised: bool,
    order: int = 4,
) -> Callable[[np.ndarray], float]:
    """From a mask of sentences to their BLEU. Each sentence's n-grams are counted once."""
    scorer = _scorer(language, tokenised, order)
    pairs = zip(*_in_one_form(references, translations), strict=True)
    each = (scorer.corpus_score([translation], [[reference]]) for reference, translation in pairs)
    counts = np.array([[*x.counts, *x.totals, x.sys_len, x.ref_len] for x in each])

    def score(mask: np.ndarray) -> float:
        sums = counts[mask].sum(axis=0).tolist()
        found = scorer.compute_bleu(
            sums[:order], sums[order:-2], *sums[-2:], "exp", max_ngram_order=order
        )
        return float(found.score)

    return score


def are_too_short(references: Sequence[str], language: str, tokenised: bool) -> bool:
    """Say whether most references have no 4-gram, so that even perfect answers get no BLEU."""
    split = _scorer(language, tokenised).tokenizer
    sample = references[:: 1 + len(references) // 1000]
    return statistics.median(len(split(x).split()) for x in sample) < 4


def typical_sentence(sentences: Sequence[str]) -> str:
    """The sentence whose pairs of words are commonest, among those that are not short."""
    pairs = [set(itertools.pairwise(sentence.split())) for sentence in sentences]
    counts = collections.Counter(itertools.chain.from_iterable(pairs))
    usual = max(statistics.median(map(len, pairs)), 1)
    shares = [sum(map(counts.__getitem__, own)) / max(len(own), usual) for own in pairs]
    return sentences[int(np.argmax(shares))]


def translation_metrics(
    references: Sequence[str], translations: Sequence[str], language: str, tokenised: bool
) -> dict[str, Any]:
    """sacreBLEU's BLEU-1 to BLEU-4 and chrF, with their signatures, and `meteor_stem`.

    Text that is `tokenised` is scored as it stands: tokenising it again would add several points.
    Other text also gets `bleu_lc_nopunct`.
    """
    import sacrebleu

    references, translations = _in_one_form(references, translations)
    scorers = {f"bleu{order}": _scorer(language, tokenised, order) for order in (1, 2, 3)}
    scorers |= {"bleu": _scorer(language, tokenised), "chrf": sacrebleu.CHRF()}
    scores = {
        name: float(scorer.corpus_score(translations, [references]).score)
        for name, scorer in scorers.items()
    }
    split = scorers["bleu"].tokenizer
    pairs = [
        (split(a).split(), split(b).split()) for a, b in zip(references, translations, strict=True)
    ]
    return {
        **scores,
        "bleu4": scores["bleu"],
        "meteor_stem": _meteor(pairs, language),
        **{f"{name}_signature": str(scorers[name].get_signature()) for name in ("bleu", "chrf")},
        **({} if tokenised else _bleu_lc_nopunct(references, translations, language)),
    }


def _in_one_form(
    references: Sequence[str], translations: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Both sides in the same Unicode form, so that equal sentences are equal strings."""
    references, translations = [*map(normal_form, references)], [*map(normal_form, translations)]
    # NFKC rewrites marks such as "…" and "，", so it would move the scores of other references.
    if all(unicodedata.is_normalized("NFKC", sentence) for sentence in references):
        translations = [unicodedata.normalize("NFKC", sentence) for sentence in translations]
    return references, translations


def _bleu_lc_nopunct(
    references: Sequence[str], translations: Sequence[str], language: str
) -> dict[str, Any]:
    """BLEU in lower case and with punctuation deleted, as How2's baselines were scored."""
    import sacrebleu

    tokeniser = "none" if tokeniser_of(language) == "13a" else tokeniser_of(language)
    scorer = sacrebleu.BLEU(lowercase=True, tokenize=tokeniser)
    bare = [[regex.sub(r"\p{P}", "", x) for x in side] for side in (references, translations)]
    return {
        "bleu_lc_nopunct": float(scorer.corpus_score(bare[1], [bare[0]]).score),
        "bleu_lc_nopunct_signature": f"{scorer.get_signature()}|punct:deleted",
    }


def _scorer(language: str, tokenised: bool, order: int = 4) -> Any:
    import sacrebleu

    tokeniser = "none" if tokenised else tokeniser_of(language)
    return sacrebleu.BLEU(tokenize=tokeniser, max_ngram_order=order, force=True)


def _meteor(pairs: Sequence[tuple[list[str], list[str]]], language: str) -> float:
    """NLTK's METEOR, matching words and Snowball stems only, as a mean over sentences.

    It is not METEOR 1.5, which also has synonyms and paraphrases, and gives other figures.
    """
    from nltk.stem import SnowballStemmer
    from nltk.translate.meteor_score import single_meteor_score

    stemmer = stemmer_of(language)

    class Matcher:
        stem = staticmethod(functools.cache(SnowballStemmer(stemmer).stem if stemmer else str))

        @staticmethod
        def synsets(word: str) -> list[Any]:
            return []

    scores = (single_meteor_score(*pair, stemmer=Matcher, wordnet=Matcher) for pair in pairs)
    return 100 * statistics.fmean(scores)
