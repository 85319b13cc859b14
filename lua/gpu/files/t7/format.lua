-- What the reader and the writer of .t7 agree on.
return {
  TAGS = {
    NIL = 0,
    NUMBER = 1,
    STRING = 2,
    TABLE = 3,
    OBJECT = 4,
    BOOLEAN = 5,
    -- Torch7 has written functions in three ways. The oldest has no number.
    OLDEST_FUNCTION = 6,
    OLD_FUNCTION = 7,
    FUNCTION = 8,
  },
  GENERATOR_BYTES = 5048, -- torch.Generator writes its C struct
  MAX_DEPTH = 2000,
}
