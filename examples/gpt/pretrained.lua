-- Reads a GPT-2 from a folder in Hugging Face's layout.
local Tokenizer = require "gpt.tokenizer"
local gpu = require "gpu"
local json = require "dkjson"

local pretrained = {}

local SIZES = { "vocab_size", "n_positions", "n_embd", "n_head", "n_layer" }
-- What gpt/model.lua computes. A config.json that leaves one out means the same.
local FIXED = {
  model_type = "gpt2",
  activation_function = "gelu_new",
  layer_norm_epsilon = 1e-5,
  scale_attn_weights = true,
  scale_attn_by_inverse_layer_idx = false,
  tie_word_embeddings = true,
}

local function fail(format, ...) error(format:format(...), 0) end

local function read_json(path)
  local file, problem = io.open(path, "rb")
  if not file then
    fail("%s. The model's folder needs config.json, tokenizer.json and model.safetensors", problem)
  end
  local value = json.decode(file:read "*a" or "")
  file:close()
  return type(value) == "table" and value or fail("%s is damaged or cut short", path)
end

---@param folder string
---@return gpt.Config
function pretrained.config(folder)
  local path = folder .. "/config.json"
  local all, config = read_json(path), {}
  for name, value in pairs(FIXED) do
    if all[name] ~= nil and all[name] ~= value then
      fail("%s has %s = %s, where GPT-2 has %s", path, name, all[name], value)
    end
  end
  for _, name in ipairs(SIZES) do
    config[name] = all[name] or fail("%s lacks %s", path, name)
  end
  return config
end

---@param folder string
---@return gpt.Tokenizer
function pretrained.tokenizer(folder)
  local path = folder .. "/tokenizer.json"
  local all = read_json(path)
  local splitter = all.pre_tokenizer or {}
  local has_others = all.normalizer or #(all.added_tokens or {}) > 1
  if splitter.type ~= "ByteLevel" or splitter.add_prefix_space or has_others then
    fail("%s does not split text as GPT-2 does", path)
  end
  return Tokenizer.new(all.model)
end

---@param folder string
---@return table<string, gpu.Tensor> # for nn.load, on the CPU
function pretrained.state(folder)
  local state = {}
  for name, tensor in pairs((gpu.load(folder .. "/model.safetensors", { device = "cpu" }))) do
    name = name:gsub("^transformer%.", "")
    -- These layers were saved as inputs × outputs.
    if name:find "%.c_%a+%.weight$" then tensor = tensor:t() end
    local is_mask = name:find "%.attn%.bias$" or name:find "%.masked_bias$"
    if not is_mask and name ~= "lm_head.weight" then state[name] = tensor end
  end
  return state
end

return pretrained
