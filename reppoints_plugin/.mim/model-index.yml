# mmengine reads this index before it resolves a `reppoints_plugin::` base by its path.
Import: []
