-- Byte-level byte-pair encoding, as GPT-2 has it. Tokens count from 1.
local ffi = require "ffi"

-- Lua's patterns know nothing of Unicode's letters and numbers.
ffi.cdef [[
  void *pcre2_compile_8(const char *, size_t, uint32_t, int *, size_t *, void *);
  void *pcre2_match_data_create_8(uint32_t, void *);
  int pcre2_match_8(void *, const char *, size_t, size_t, uint32_t, void *, void *);
  size_t *pcre2_get_ovector_pointer_8(void *);
  size_t pcre2_get_startchar_8(void *);
]]
local pcre = ffi.load "libpcre2-8.so.0"
local UTF, NO_UTF_CHECK = 0x80000, 0x40000000

local WORD = ([['(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^_\p{L}\p{N}]+|[_]+(?![^_])|[_]+]]):gsub(
  "_",
  [[\t-\r\x85\p{Z}]]
)
local pattern = pcre.pcre2_compile_8(WORD, #WORD, UTF, ffi.new "int[1]", ffi.new "size_t[1]", nil)
local match = pcre.pcre2_match_data_create_8(1, nil)

local END_OF_TEXT = "<|endoftext|>"

---@class gpt.Tokenizer
---@field pieces string[] each token's bytes
---@field tokens table<string, integer> the reverse
---@field ranks table<integer, integer> by `pair`: which merges come first
---@field end_of_text? integer
local Tokenizer = {}
Tokenizer.__index = Tokenizer

local function pair(left, right) return left * 2 ^ 24 + right end

-- A vocabulary spells a printable byte as that character, and the others as U+0100 and on.
local BYTE_OF, unprintable = {}, 0
for byte = 0, 255 do
  local code = byte
  if byte <= 32 or byte >= 127 and byte <= 160 or byte == 173 then
    code, unprintable = 256 + unprintable, unprintable + 1
  end
  if code >= 128 then
    BYTE_OF[string.char(192 + math.floor(code / 64), 128 + code % 64)] = string.char(byte)
  end
end

---@param model? table the field `model` of a tokenizer.json; without it, each byte is a token
---@return gpt.Tokenizer
function Tokenizer.new(model)
  local self = setmetatable({ pieces = {}, tokens = {}, ranks = {} }, Tokenizer)
  for byte = 0, model and -1 or 255 do
    self.pieces[byte + 1] = string.char(byte)
  end
  for spelling, id in pairs(model and model.vocab or {}) do
    self.pieces[id + 1] = spelling:gsub("[\194-\197].", BYTE_OF)
  end
  for token, piece in ipairs(self.pieces) do
    self.tokens[piece] = token
  end
  for rank, merge in ipairs(model and model.merges or {}) do
    if type(merge) == "string" then merge = { merge:match "^(.-) (.*)$" } end
    self.ranks[pair(model.vocab[merge[1]] + 1, model.vocab[merge[2]] + 1)] = rank
  end
  self.end_of_text = self.tokens[END_OF_TEXT]
  return self
end

local function push(heap, key)
  local i = #heap + 1
  while i > 1 and heap[math.floor(i / 2)] > key do
    heap[i], i = heap[math.floor(i / 2)], math.floor(i / 2)
  end
  heap[i] = key
end

local function pop(heap)
  local least, key, i = heap[1], table.remove(heap), 1
  while 2 * i <= #heap do
    local child = 2 * i < #heap and heap[2 * i + 1] < heap[2 * i] and 2 * i + 1 or 2 * i
    if key <= heap[child] then break end
    heap[i], i = heap[child], child
  end
  if #heap > 0 then heap[i] = key end
  return least
end

--- Merges the neighbours of the lowest rank, leftmost first, until none can be merged.
---@param word string
---@return (integer|false)[] # for each byte, the token that starts there
function Tokenizer:merge(word)
  local starts, before, heap = {}, {}, {}
  local function after(i) return i + #self.pieces[starts[i]] end
  local function key_at(i)
    local rank = starts[i] and starts[after(i)] and self.ranks[pair(starts[i], starts[after(i)])]
    return rank and rank * 2 ^ 31 + i
  end
  local function offer(i)
    if key_at(i) then push(heap, key_at(i)) end
  end
  for i = 1, #word do
    starts[i], before[i] = self.tokens[word:sub(i, i)], i - 1
    offer(i - 1)
  end
  while #heap > 0 do
    local key = pop(heap)
    local i = key % 2 ^ 31
    if key_at(i) == key then
      local right = after(i)
      starts[i], starts[right] = self.tokens[word:sub(i, after(right) - 1)], false
      before[after(i)] = i
      offer(before[i])
      offer(i)
    end
  end
  return starts
end

---@param text string
---@return integer[]? tokens, string? complaint
function Tokenizer:encode(text)
  local tokens, known, position = {}, {}, 0
  local special = self.end_of_text and text:find(END_OF_TEXT, 1, true)
  if text:find("\0", 1, true) then
    return nil, "has a zero byte, as UTF-16 does. Save it as UTF-8"
  end
  if pcre.pcre2_match_8(pattern, text, #text, 0, 0, match, nil) < -1 then
    local _, lines = text:sub(1, tonumber(pcre.pcre2_get_startchar_8(match))):gsub("\n", "")
    return nil, ("is not UTF-8, in line %d. Save it as UTF-8"):format(lines + 1)
  end
  while position < #text do
    if position + 1 == special then
      tokens[#tokens + 1], position = self.end_of_text, position + #END_OF_TEXT
      special = text:find(END_OF_TEXT, position + 1, true)
    else
      local length = special and special - 1 or #text
      assert(pcre.pcre2_match_8(pattern, text, length, position, NO_UTF_CHECK, match, nil) == 1)
      local word = text:sub(position + 1, tonumber(pcre.pcre2_get_ovector_pointer_8(match)[1]))
      known[word], position = known[word] or self:merge(word), position + #word
      for _, token in ipairs(known[word]) do
        tokens[#tokens + 1] = token or nil
      end
    end
  end
  return tokens
end

return Tokenizer
