// SPDX-License-Identifier: Apache-2.0
// The libraries allow a range of compilers, and this pin picks the one that builds them all.
// slither-disable-next-line pragma
pragma solidity 0.8.39;

import {ECDSA} from "@openzeppelin/contracts/utils/cryptography/ECDSA.sol";
import {MerkleProof} from "@openzeppelin/contracts/utils/cryptography/MerkleProof.sol";
import {MessageHashUtils} from "@openzeppelin/contracts/utils/cryptography/MessageHashUtils.sol";

/// @title The registry of fedchain runs
/// @notice Pins each round of a run, and accepts a final model only with its witnesses' signatures.
/// @dev Ownerless, not upgradeable, and holds no funds. It has no immutables, so every deployment has the
/// same code, which clients compare byte for byte. It assumes that:
/// - clients recompute a run id from the manifest, which is what binds `Terms` to the manifest's contents;
/// - witnesses replay a run before they sign, for nothing here judges a round's arithmetic;
/// - parties sign with secp256k1 keys. Contract wallets cannot witness or dispute.
contract Registry {
    enum Stage {
        Unknown,
        Open,
        Final,
        Revoked
    }

    /// @dev Replay can decide `BadRecord`, so it may come at any time. The others must precede finalisation.
    enum Reason {
        BadRecord,
        LeftOut,
        Other
    }

    struct Terms {
        bytes32 manifest; // SHA-256 of the manifest
        bytes32 genesis; // model hash before round 1
        bytes32 parent; // id of the run that this one continues, or zero
        bytes32 parties; // Merkle root of the members and witnesses: those who may dispute
        uint8 threshold; // witness signatures that finalise the run
        address[] witnesses; // strictly ascending
    }

    struct Run {
        address coordinator;
        Stage stage;
        uint8 threshold;
        uint32 rounds; // anchored so far
        uint32 disputes;
        uint64 openedAt; // block numbers, so that clients need no wide log query
        uint64 anchoredAt;
        uint64 finalisedAt;
        uint64 signers; // bit i is set if witness i signed the final model
        bytes32 head; // hash chain over the anchors, starting from the run id
        bytes32 model; // model hash after the last anchored round
        bytes32 parent;
        bytes32 parties;
        bytes32 witnesses; // hash of the list, which callers pass again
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
        bytes evidence; // records that the coordinator signed, which clients check
    }

    uint256 private constant MAX_WITNESSES = 64;
    uint256 private constant MAX_EVIDENCE = 514;

    // The compiler hashes these strings, so their length costs no gas.
    // solhint-disable gas-small-strings
    bytes32 private constant DOMAIN_TYPE =
        keccak256("EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)");
    bytes32 private constant WITNESS_TYPE = keccak256("Witness(bytes32 run,uint32 round,bytes32 head,bytes32 model)");
    bytes32 private constant DISPUTE_TYPE = keccak256("Dispute(bytes32 run,uint32 round,uint8 reason,bytes evidence)");
    bytes32 private constant REVOCATION_TYPE = keccak256("Revocation(bytes32 run)");
    // solhint-enable gas-small-strings

    mapping(bytes32 run => Run) private _runs;
    mapping(bytes32 run => mapping(uint32 index => Dispute)) private _disputes;

    /// @notice Whether a party has used its one dispute of a run.
    mapping(bytes32 run => mapping(address party => bool)) public hasDisputed;

    // Only what clients filter by is indexed, as a topic costs more gas than a word of data.
    // solhint-disable gas-indexed-events

    /// @notice A run was opened. Its manifest is logged as the coordinator gave it, unchecked.
    event Opened(bytes32 indexed run, address indexed coordinator, bytes32 indexed parent, bytes manifest);
    /// @notice A round was pinned. All but `run` went into the head, so the events suffice to recompute it.
    event Anchored(bytes32 indexed run, uint32 round, bytes32 record, bytes32 model, uint32 voters, uint32 step);
    /// @notice A model became final. Bit i of `signers` is set if witness i signed.
    event Finalised(bytes32 indexed run, bytes32 indexed model, bytes32 head, uint64 signers);
    /// @notice A party disputed a run. `disputeOf` has the evidence.
    event Disputed(bytes32 indexed run, address indexed party, uint32 round, Reason reason);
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

    /// @notice Opens a run, with the caller as its coordinator.
    /// @param manifest The compressed manifest, logged for readers. It may be empty, and is never trusted.
    /// @return id A hash of this chain, this registry, the caller and the terms.
    function open(Terms calldata terms, bytes calldata manifest) external returns (bytes32 id) {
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
        run.openedAt = uint64(block.number);
        run.head = id;
        run.model = terms.genesis;
        run.parent = terms.parent;
        run.parties = terms.parties;
        run.witnesses = witnesses;
        emit Opened(id, msg.sender, terms.parent, manifest);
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
        run.anchoredAt = uint64(block.number);
        run.head = head;
        run.model = anchors[anchors.length - 1].model;
    }

    /// @notice Makes the last anchored model final. Anyone may call it.
    /// @param signatures One for each witness, in order; empty where a witness has not signed.
    function finalise(bytes32 id, address[] calldata witnesses, bytes[] calldata signatures) external {
        Run storage run = _runs[id];
        if (run.stage != Stage.Open) revert WrongStage(run.stage);
        if (run.rounds == 0) revert NoRounds();
        bytes32 digest = _digest(abi.encode(WITNESS_TYPE, id, run.rounds, run.head, run.model));
        run.signers = _signers(run, digest, witnesses, signatures, run.threshold);
        run.stage = Stage.Final;
        run.finalisedAt = uint64(block.number);
        emit Finalised(id, run.model, run.head, run.signers);
    }

    /// @notice Records the one dispute of a member or witness. Anyone may submit it, so the party needs no funds.
    /// @param proof Shows that `claim.party` is under the run's `parties` root.
    function dispute(bytes32 id, Dispute calldata claim, bytes calldata signature, bytes32[] calldata proof) external {
        Run storage run = _runs[id];
        bool inTime = run.stage == Stage.Open || (run.stage == Stage.Final && claim.reason == Reason.BadRecord);
        if (!inTime) revert WrongStage(run.stage);
        if (claim.evidence.length > MAX_EVIDENCE) revert EvidenceTooLong();
        bytes32 digest = _digest(abi.encode(DISPUTE_TYPE, id, claim.round, claim.reason, keccak256(claim.evidence)));
        if (ECDSA.recoverCalldata(digest, signature) != claim.party) revert NotAParty();
        if (!MerkleProof.verifyCalldata(proof, run.parties, keccak256(abi.encodePacked(claim.party)))) {
            revert NotAParty();
        }
        if (hasDisputed[id][claim.party]) revert AlreadyDisputed();

        hasDisputed[id][claim.party] = true;
        _disputes[id][run.disputes] = claim;
        ++run.disputes;
        emit Disputed(id, claim.party, claim.round, claim.reason);
    }

    /// @notice Lets the coordinator revoke a run that is not yet final.
    function revoke(bytes32 id) external {
        _coordinated(id).stage = Stage.Revoked;
        emit Revoked(id, 0);
    }

    /// @notice Revokes a run, final or not, on the signatures of a majority of its witnesses. Anyone may call it.
    /// @param signatures As for `finalise`.
    function revokeByWitnesses(bytes32 id, address[] calldata witnesses, bytes[] calldata signatures) external {
        Run storage run = _runs[id];
        if (run.stage != Stage.Open && run.stage != Stage.Final) revert WrongStage(run.stage);
        bytes32 digest = _digest(abi.encode(REVOCATION_TYPE, id));
        uint64 signers = _signers(run, digest, witnesses, signatures, _majority(witnesses.length));
        run.stage = Stage.Revoked;
        emit Revoked(id, signers);
    }

    /// @notice Whether `model` is the final model of the run, neither revoked nor disputed.
    function stands(bytes32 id, bytes32 model) external view returns (bool) {
        Run storage run = _runs[id];
        return run.stage == Stage.Final && run.model == model && run.disputes == 0;
    }

    /// @notice A run's state. It is all zero for an id that was never opened.
    function runOf(bytes32 id) external view returns (Run memory) {
        return _runs[id];
    }

    /// @notice A run's disputes in order of arrival, for `index` below `runOf(id).disputes`.
    function disputeOf(bytes32 id, uint32 index) external view returns (Dispute memory) {
        return _disputes[id][index];
    }

    /// @dev The run, provided that it is open and that the caller is its coordinator.
    function _coordinated(bytes32 id) private view returns (Run storage run) {
        run = _runs[id];
        if (run.stage != Stage.Open) revert WrongStage(run.stage);
        if (msg.sender != run.coordinator) revert NotCoordinator();
    }

    /// @dev Signature i counts only for witness i, and the list has no repeats, so nobody counts twice.
    function _signers(
        Run storage run,
        bytes32 digest,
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
            if (ECDSA.recoverCalldata(digest, signatures[i]) != witnesses[i]) revert BadSignature(i);
            signers |= uint64(1 << i);
            ++found;
        }
        if (found < needed) revert TooFewSignatures(needed, found);
    }

    /// @dev The EIP-712 digest of an encoded struct.
    function _digest(bytes memory encoded) private view returns (bytes32) {
        bytes32 domain = keccak256(
            abi.encode(DOMAIN_TYPE, keccak256("fedchain"), keccak256("1"), block.chainid, address(this))
        );
        return MessageHashUtils.toTypedDataHash(domain, keccak256(encoded));
    }

    function _majority(uint256 count) private pure returns (uint256) {
        return count / 2 + 1;
    }
}
