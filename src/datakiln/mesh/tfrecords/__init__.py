"""TFRecords in the formats of MeshGraphNets and GNS, in which each record is one trajectory."""
