"""Images decoded once and packed into memory-mapped files that serve every fold and core count."""

from foldwise.data.shards.shard_set import ShardSet

__all__ = ["ShardSet"]
