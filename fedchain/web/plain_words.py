"""The verdicts and checks, in words for a reader who does not know the protocol."""

from fedchain.protocol.checks import Check, Verdict

VERDICTS = {
    Verdict.HOLDS: (
        "The audit holds",
        "Every training round was recomputed from the members' signed votes, and gave exactly the model that the "
        "blockchain records as final. The coordinator did not alter, add or reorder anything.",
    ),
    Verdict.BROKEN: (
        "The audit fails: do not use this model",
        "The evidence shows that this run is not what it claims to be, or that it has been withdrawn.",
    ),
    Verdict.CANNOT_TELL: (
        "The audit cannot tell: do not rely on this model yet",
        "Nothing was found to be false, but some evidence is missing, unfinished or disputed.",
    ),
}

NOT_PROVEN = (
    "That the model is accurate or fair, or that the members' data was genuine and lawfully held.",
    "That each member voted honestly, or within its one vote everywhere. Votes are inspected at a few places only.",
    "That the names on the roster belong to the organisations that they suggest. Compare the key fingerprints.",
    "That nothing can be learnt about customers. Masks hide which member of a group holds an item, not that the "
    "group does, and there is no differential privacy.",
    "That a vote which was left out came late, rather than being ignored.",
    "That the blockchain node which was asked told the truth. Repeat the audit with a node of your own.",
)

REASONS = {
    "bad-record": "it says that the coordinator's record is wrong.",
    "left-out": "it says that its votes were left out.",
    "inspection": "it says that the inspection of the votes failed, or did not reach it.",
    "other": "it objects for a reason that the chain does not hold.",
}

CHECKS = {
    Check.MANIFEST: "The run's terms are well-formed, and are the ones that its id stands for.",
    Check.TRUST: "This is the run that the auditor meant to check.",
    Check.FILES: "The catalogue and configuration are the agreed ones.",
    Check.GENESIS: "Training began from the agreed weights.",
    Check.RECORD: "Every round has a record that the coordinator signed.",
    Check.ORDER: "Each record follows the one before it.",
    Check.DRAW: "Only the members drawn for a round were counted, each once.",
    Check.WHOLE_GROUPS: "Masked groups were counted whole or not at all.",
    Check.VOTE_FILE: "Every counted vote is on file.",
    Check.VOTE_CONTEXT: "Each vote was cast for this run and this round.",
    Check.VOTE_SIGNATURE: "Each vote was signed by its member.",
    Check.VOTE_PAYLOAD: "No vote was altered or malformed.",
    Check.GROUP_KEYS: "Each group masked its votes with its own published keys.",
    Check.GROUP_SUM: "Each group's votes add up to a possible total.",
    Check.STEP: "Each round moved the model by the agreed amount.",
    Check.MODEL_HASH: "Each round's model is exactly what its votes give.",
    Check.CHAIN: "The right blockchain was asked, and answered.",
    Check.REGISTRY: "The contract on it is fedchain's own registry.",
    Check.ANCHORS: "The blockchain holds the same rounds as the files.",
    Check.LENGTH: "The run has exactly the agreed number of updates.",
    Check.FORK: "No member has proof of being shown a different history.",
    Check.REVOCATION: "Neither the run nor any run that it continues has been withdrawn.",
    Check.FINAL: "A majority of the witnesses signed the final model.",
    Check.DISPUTES: "No member's or witness's dispute is unsettled.",
    Check.TALLY: "Each round's published total is the sum of its votes.",
    Check.INSPECTION: "Wherever the members chose to look, each of them had cast one vote and no more.",
    Check.LINEAGE: "Each earlier run that this one continues was inspected, and is not known to be broken.",
}
