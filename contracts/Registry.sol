// SPDX-License-Identifier: Apache-2.0
// The libraries allow a range of compilers, and this pin picks the one that builds them all.
// slither-disable-next-line pragma
pragma solidity 0.8.39;

import {ECDSA} from "@openzeppelin/contracts/utils/cryptography/ECDSA.sol";
import {MerkleProof} from "@openzeppelin/contracts/utils/cryptography/MerkleProof.sol";

/// @title The registry of fedchain runs
/// @notice Pins each round of a run, and accepts a final model only with its witnesses' signatures.
/// @dev Ownerless, not upgradeable, and holds no funds. It has no immutables, so every deployment has the
/// same code, which clients compare byte for byte. It assumes that:
/// - clients recompute a run id from the manifest, which is what binds `Terms` to the manifest's contents;
/// - witnesses check and inspect a run before they sign, for nothing here judges a round's arithmetic;
/// - parties sign with secp256k1 keys. Contract wallets cannot witness or dispute;
/// - the chain follows the Berlin rules or later ones. It never reads `block.number`, which on Arbitrum is the
///   height of another chain.
contract Registry {
    /// @dev A `Closed` run stopped early and passed inspection. It has no final model, but may be a parent.
    enum Stage {
        Unknown,
        Open,
        Final,
        Revoked,
        Closed
    }

    /// @dev An audit can decide `BadRecord` and `Inspection`, so they may come at any time. The others must
    /// precede finalisation.
    enum Reason {
        BadRecord,
        LeftOut,
        Other,
        Inspection
    }

    enum Outcome {
        Pending,
        Withdrawn,
        Answered
    }

    /// @dev The run that another continues. It is all zero if there is none.
    struct Parent {
        bytes32 id;
        uint64 chain;
        address registry;
    }

    struct Terms {
        bytes32 manifest; // SHA-256 of the manifest
        bytes32 genesis; // model hash before round 1
        Parent parent;
        bytes32 parties; // Merkle root of the members and witnesses: those who may dispute
        uint8 threshold; // witness signatures that finalise the run
        address[] witnesses; // strictly ascending
    }

    struct Run {
        address coordinator;
        Stage stage;
        uint8 threshold;
        uint32 rounds; // anchored so far
        uint24 disputes;
        uint24 pending; // disputes that are neither withdrawn nor answered
        uint48 openedAt; // block times, so that clients need no wide log query
        uint48 anchoredAt;
        uint48 finalisedAt;
        uint48 revokedAt;
        uint64 signers; // bit i is set if witness i signed the last model
        bytes32 head; // hash chain over the anchors, starting from the run id
        bytes32 model; // model hash after the last anchored round
        Parent parent;
        bytes32 parties;
        bytes32 witnesses; // hash of the list, which callers pass again
        bytes32 inspection; // hash chain over the signers' transcripts of the inspection, starting from zero
    }

    struct Anchor {
        bytes32 record;
        bytes32 model;
        uint32 voters;
        uint32 step;
    }

    struct Dispute {
        address party;
        uint32 round;
        Reason reason;
        bytes evidence; // records that the coordinator signed and a transcript's hash, which clients check
    }

    struct Filed {
        Dispute claim;
        Outcome outcome;
    }

    uint256 private constant MAX_WITNESSES = 64;
    uint256 private constant MAX_EVIDENCE = 610;

    // The compiler hashes these strings, so their length costs no gas.
    // solhint-disable gas-small-strings
    bytes32 private constant DOMAIN_TYPE =
        keccak256("EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)");
    bytes32 private constant WITNESS_TYPE =
        keccak256("Witness(bytes32 run,uint32 round,bytes32 head,bytes32 model,bool finished,bytes32 transcript)");
    bytes32 private constant DISPUTE_TYPE = keccak256("Dispute(bytes32 run,uint32 round,uint8 reason,bytes evidence)");
    bytes32 private constant WITHDRAWAL_TYPE = keccak256("Withdrawal(bytes32 run,bytes32 dispute)");
    bytes32 private constant REBUTTAL_TYPE = keccak256("Rebuttal(bytes32 run,address party,bytes32 dispute)");
    bytes32 private constant REVOCATION_TYPE = keccak256("Revocation(bytes32 run)");
    // solhint-enable gas-small-strings

    mapping(bytes32 run => Run) private _runs;
    mapping(bytes32 run => mapping(uint32 index => Filed)) private _disputes;

    /// @notice Whether a party has disputed a run for a reason. It may do so once for each.
    mapping(bytes32 run => mapping(address party => mapping(Reason => bool))) public hasDisputed;

    // Only what clients filter by is indexed, as a topic costs more gas than a word of data.
    // solhint-disable gas-indexed-events

    /// @notice A run was opened.
    event Opened(bytes32 indexed run, address indexed coordinator, bytes32 indexed parent);
    /// @notice A round was pinned. All but `run` went into the head, so the events suffice to recompute it.
    event Anchored(bytes32 indexed run, uint32 round, bytes32 record, bytes32 model, uint32 voters, uint32 step);
    /// @notice A model became final, or its run was closed early. Bit i of `signers` is set if witness i signed.
    event Finalised(bytes32 indexed run, bytes32 indexed model, bytes32 head, uint64 signers, bool finished);
    /// @notice A party disputed a run. `disputeOf` has the evidence.
    event Disputed(bytes32 indexed run, address indexed party, uint32 round, Reason reason);
    /// @notice A dispute was answered by the witnesses in `signers`, or withdrawn by its party if that is zero.
    event DisputeEnded(bytes32 indexed run, uint32 index, uint64 signers);
    /// @notice A run was revoked: by the witnesses in `signers`, or by its coordinator if that is zero.
    event Revoked(bytes32 indexed run, uint64 signers);

    // solhint-enable gas-indexed-events

    error AlreadyOpened();
    error BadWitnessList();
    error BadThreshold();
    error WrongStage(Stage found);
    error NotCoordinator();
    error WrongRound(uint32 expected);
    error NoRounds();
    error BadSignature(uint256 witness);
    error TooFewSignatures(uint256 needed, uint256 found);
    error NotAParty();
    error AlreadyDisputed();
    error EvidenceTooLong();
    error NotPending();
    error UnsupportedChain();

    /// @dev CHAINID is the newest instruction that the registry uses. Where it is missing, this fails in the gas
    /// estimate, before anything is paid.
    constructor() {
        if (block.chainid == 0) revert UnsupportedChain();
    }

    /// @notice Opens a run, with the caller as its coordinator.
    /// @return id A hash of this chain, this registry, the caller and the terms.
    function open(Terms calldata terms) external returns (bytes32 id) {
        uint256 count = terms.witnesses.length;
        if (count == 0 || count > MAX_WITNESSES) revert BadWitnessList();
        address previous = address(0);
        for (uint256 i = 0; i < count; ++i) {
            // Equality must fail too: it is a repeated witness, or the zero address.
            // solhint-disable-next-line gas-strict-inequalities
            if (terms.witnesses[i] <= previous) revert BadWitnessList();
            previous = terms.witnesses[i];
        }
        if (terms.threshold < _majority(count) || terms.threshold > count) revert BadThreshold();

        bytes32 witnesses = keccak256(abi.encodePacked(terms.witnesses));
        bytes32 termsHash = keccak256(
            abi.encode(terms.manifest, terms.genesis, terms.parent, terms.parties, terms.threshold, witnesses)
        );
        id = keccak256(abi.encode(block.chainid, address(this), msg.sender, termsHash));
        Run storage run = _runs[id];
        if (run.stage != Stage.Unknown) revert AlreadyOpened();

        run.coordinator = msg.sender;
        run.stage = Stage.Open;
        run.threshold = terms.threshold;
        run.openedAt = _now();
        run.head = id;
        run.model = terms.genesis;
        run.parent = terms.parent;
        run.parties = terms.parties;
        run.witnesses = witnesses;
        emit Opened(id, msg.sender, terms.parent.id);
    }

    /// @notice Pins the next rounds of an open run.
    /// @param first The round of `anchors[0]`, so that a batch sent twice is refused.
    function anchor(bytes32 id, uint32 first, Anchor[] calldata anchors) external {
        Run storage run = _coordinated(id);
        uint32 round = run.rounds;
        if (first != round + 1) revert WrongRound(round + 1);
        if (anchors.length == 0) revert NoRounds();

        bytes32 head = run.head;
        for (uint256 i = 0; i < anchors.length; ++i) {
            Anchor memory next = anchors[i];
            ++round;
            head = keccak256(abi.encode(head, round, next.record, next.model, next.voters, next.step));
            emit Anchored(id, round, next.record, next.model, next.voters, next.step);
        }
        run.rounds = round;
        run.anchoredAt = _now();
        run.head = head;
        run.model = anchors[anchors.length - 1].model;
    }

    /// @notice Makes the last anchored model final. Anyone may call it.
    /// @param finished False closes a run that stopped early.
    /// @param transcripts For each witness, in order, the hash of what it saw of the inspection.
    /// @param signatures One for each witness, in order; empty where a witness has not signed.
    function finalise(
        bytes32 id,
        bool finished,
        address[] calldata witnesses,
        bytes32[] calldata transcripts,
        bytes[] calldata signatures
    ) external {
        Run storage run = _runs[id];
        if (run.stage != Stage.Open) revert WrongStage(run.stage);
        if (run.rounds == 0) revert NoRounds();
        if (transcripts.length != signatures.length) revert BadWitnessList();
        bytes32[] memory digests = new bytes32[](signatures.length);
        bytes32 inspection = 0;
        for (uint256 i = 0; i < signatures.length; ++i) {
            if (signatures[i].length == 0) continue;
            digests[i] = _digest(
                abi.encode(WITNESS_TYPE, id, run.rounds, run.head, run.model, finished, transcripts[i])
            );
            inspection = keccak256(abi.encode(inspection, transcripts[i]));
        }
        run.signers = _signers(run, digests, witnesses, signatures, run.threshold);
        run.stage = finished ? Stage.Final : Stage.Closed;
        run.finalisedAt = _now();
        run.inspection = inspection;
        emit Finalised(id, run.model, run.head, run.signers, finished);
    }

    /// @notice Records the dispute of a member or witness. Anyone may submit it, so the party needs no funds.
    /// @param proof Shows that `claim.party` is under the run's `parties` root.
    function dispute(bytes32 id, Dispute calldata claim, bytes calldata signature, bytes32[] calldata proof) external {
        Run storage run = _runs[id];
        bool decidable = claim.reason == Reason.BadRecord || claim.reason == Reason.Inspection;
        if (run.stage != Stage.Open && !(_witnessed(run) && decidable)) revert WrongStage(run.stage);
        if (claim.evidence.length > MAX_EVIDENCE) revert EvidenceTooLong();
        if (ECDSA.recoverCalldata(_disputeDigest(id, claim), signature) != claim.party) revert NotAParty();
        if (!MerkleProof.verifyCalldata(proof, run.parties, keccak256(abi.encodePacked(claim.party)))) {
            revert NotAParty();
        }
        if (hasDisputed[id][claim.party][claim.reason]) revert AlreadyDisputed();

        hasDisputed[id][claim.party][claim.reason] = true;
        _disputes[id][run.disputes].claim = claim;
        ++run.disputes;
        ++run.pending;
        emit Disputed(id, claim.party, claim.round, claim.reason);
    }

    /// @notice Ends a dispute on the signature of its party. It stays on record. Anyone may submit this.
    function withdrawDispute(bytes32 id, uint32 index, bytes calldata signature) external {
        Dispute memory claim = _end(id, index, Outcome.Withdrawn);
        bytes32 digest = _digest(abi.encode(WITHDRAWAL_TYPE, id, _disputeDigest(id, claim)));
        if (ECDSA.recoverCalldata(digest, signature) != claim.party) revert NotAParty();
        emit DisputeEnded(id, index, 0);
    }

    /// @notice Ends a dispute on the signatures of a majority of the witnesses. It stays on record.
    /// @param signatures As for `finalise`.
    function answerDispute(
        bytes32 id,
        uint32 index,
        address[] calldata witnesses,
        bytes[] calldata signatures
    ) external {
        Dispute memory claim = _end(id, index, Outcome.Answered);
        bytes32 digest = _digest(abi.encode(REBUTTAL_TYPE, id, claim.party, _disputeDigest(id, claim)));
        emit DisputeEnded(id, index, _majorityFor(_runs[id], digest, witnesses, signatures));
    }

    /// @notice Lets the coordinator revoke a run that is still open.
    function revoke(bytes32 id) external {
        _revoke(id, _coordinated(id), 0);
    }

    /// @notice Revokes a run, final or not, on the signatures of a majority of its witnesses. Anyone may call it.
    /// @param signatures As for `finalise`.
    function revokeByWitnesses(bytes32 id, address[] calldata witnesses, bytes[] calldata signatures) external {
        Run storage run = _runs[id];
        if (run.stage != Stage.Open && !_witnessed(run)) revert WrongStage(run.stage);
        _revoke(id, run, _majorityFor(run, _digest(abi.encode(REVOCATION_TYPE, id)), witnesses, signatures));
    }

    // Slither takes every field of a run for a block time, because some are. These functions compare none of those.
    // slither-disable-start timestamp

    /// @notice Whether `model` is the final model of the run, with no pending dispute, and whether each of its
    /// ancestors in this registry is final or closed, and so not revoked. Of an ancestor elsewhere, ask its registry.
    function stands(bytes32 id, bytes32 model) external view returns (bool) {
        Run storage run = _runs[id];
        return run.stage == Stage.Final && run.model == model && run.pending == 0 && !_isHere(nextAncestor(id));
    }

    /// @notice A run's state. It is all zero for an id that was never opened.
    function runOf(bytes32 id) external view returns (Run memory) {
        return _runs[id];
    }

    /// @notice A run's disputes in order of arrival, for `index` below `runOf(id).disputes`.
    function disputeOf(bytes32 id, uint32 index) external view returns (Filed memory) {
        return _disputes[id][index];
    }

    /// @notice The nearest ancestor that is in another registry, or is neither final nor closed.
    /// @dev The line cannot loop, as a run's id is a hash of its parent's.
    /// @return parent All zero if there is no such ancestor.
    function nextAncestor(bytes32 id) public view returns (Parent memory parent) {
        parent = _runs[id].parent;
        while (_isHere(parent) && _witnessed(_runs[parent.id])) parent = _runs[parent.id].parent;
    }

    function _isHere(Parent memory parent) private view returns (bool) {
        // slither-disable-next-line incorrect-equality
        return parent.chain == block.chainid && parent.registry == address(this);
    }

    // slither-disable-end timestamp

    function _end(bytes32 id, uint32 index, Outcome outcome) private returns (Dispute memory) {
        Filed storage filed = _disputes[id][index];
        if (filed.claim.party == address(0) || filed.outcome != Outcome.Pending) revert NotPending();
        filed.outcome = outcome;
        --_runs[id].pending;
        return filed.claim;
    }

    function _revoke(bytes32 id, Run storage run, uint64 signers) private {
        run.stage = Stage.Revoked;
        run.revokedAt = _now();
        emit Revoked(id, signers);
    }

    /// @dev The run, provided that it is open and that the caller is its coordinator.
    function _coordinated(bytes32 id) private view returns (Run storage run) {
        run = _runs[id];
        if (run.stage != Stage.Open) revert WrongStage(run.stage);
        if (msg.sender != run.coordinator) revert NotCoordinator();
    }

    function _witnessed(Run storage run) private view returns (bool) {
        return run.stage == Stage.Final || run.stage == Stage.Closed;
    }

    function _majorityFor(
        Run storage run,
        bytes32 digest,
        address[] calldata witnesses,
        bytes[] calldata signatures
    ) private view returns (uint64) {
        bytes32[] memory digests = new bytes32[](signatures.length);
        for (uint256 i = 0; i < digests.length; ++i) digests[i] = digest;
        return _signers(run, digests, witnesses, signatures, _majority(witnesses.length));
    }

    /// @dev Signature i counts only for witness i, and the list has no repeats, so nobody counts twice.
    function _signers(
        Run storage run,
        bytes32[] memory digests,
        address[] calldata witnesses,
        bytes[] calldata signatures,
        uint256 needed
    ) private view returns (uint64 signers) {
        if (signatures.length != witnesses.length || keccak256(abi.encodePacked(witnesses)) != run.witnesses) {
            revert BadWitnessList();
        }
        uint256 found = 0;
        for (uint256 i = 0; i < witnesses.length; ++i) {
            if (signatures[i].length == 0) continue;
            if (ECDSA.recoverCalldata(digests[i], signatures[i]) != witnesses[i]) revert BadSignature(i);
            signers |= uint64(1 << i);
            ++found;
        }
        if (found < needed) revert TooFewSignatures(needed, found);
    }

    function _disputeDigest(bytes32 id, Dispute memory claim) private view returns (bytes32) {
        return _digest(abi.encode(DISPUTE_TYPE, id, claim.round, claim.reason, keccak256(claim.evidence)));
    }

    /// @dev The EIP-712 digest of an encoded struct. OpenZeppelin's function for it needs the Cancun rules.
    function _digest(bytes memory encoded) private view returns (bytes32) {
        bytes32 domain = keccak256(
            abi.encode(DOMAIN_TYPE, keccak256("fedchain"), keccak256("1"), block.chainid, address(this))
        );
        return keccak256(abi.encodePacked(hex"1901", domain, keccak256(encoded)));
    }

    /// @dev It only tells readers where to look for logs. No rule depends on it.
    function _now() private view returns (uint48) {
        return uint48(block.timestamp);
    }

    function _majority(uint256 count) private pure returns (uint256) {
        return count / 2 + 1;
    }
}
