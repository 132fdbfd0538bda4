package model

import "maps"

type object = map[string]any

// An answer is one reply. Each method gives it in one API: whole, and as events.
type answer struct {
	Usage
	model, id string
	call      *Call
}

func with(base, changes object) object {
	merged := maps.Clone(base)
	maps.Copy(merged, changes)
	return merged
}

func (a answer) anthropic() (whole object, events []object) {
	block, empty, stop := object{"type": "text", "text": "done"}, object{"text": ""}, "end_turn"
	delta := object{"type": "text_delta", "text": "done"}
	if a.call != nil {
		block = object{"type": "tool_use", "id": a.id, "name": a.call.Name, "input": a.call.Input}
		delta, empty, stop = object{"type": "input_json_delta", "partial_json": encode(a.call.Input)}, object{"input": object{}}, "tool_use"
	}
	usage := object{"input_tokens": a.Input, "cache_read_input_tokens": a.CacheRead, "output_tokens": a.Output}
	message := object{"id": "msg_" + a.id, "type": "message", "role": "assistant", "model": a.model}
	return with(message, object{"content": []object{block}, "stop_reason": stop, "usage": usage}), []object{
		{"type": "message_start", "message": with(message, object{"content": []object{}, "usage": with(usage, object{"output_tokens": 1})})},
		{"type": "content_block_start", "index": 0, "content_block": with(block, empty)},
		{"type": "content_block_delta", "index": 0, "delta": delta},
		{"type": "content_block_stop", "index": 0},
		{"type": "message_delta", "delta": object{"stop_reason": stop}, "usage": object{"output_tokens": a.Output}},
		{"type": "message_stop"},
	}
}

func (a answer) responses() (whole object, events []object) {
	item := object{"type": "message", "role": "assistant", "content": []object{{"type": "output_text", "text": "done"}}}
	if a.call != nil {
		item = object{"type": "function_call", "call_id": a.id, "name": a.call.Name, "arguments": encode(a.call.Input)}
		if a.call.Namespace != "" {
			item["namespace"] = a.call.Namespace
		}
	}
	begun := object{"id": "resp_" + a.id, "object": "response", "model": a.model, "status": "in_progress", "output": []object{}, "usage": nil}
	whole = with(begun, object{"status": "completed", "output": []object{item}, "usage": object{
		"input_tokens": a.Input + a.CacheRead, "input_tokens_details": object{"cached_tokens": a.CacheRead},
		"output_tokens": a.Output, "total_tokens": a.Input + a.CacheRead + a.Output,
	}})
	return whole, []object{
		{"type": "response.created", "response": begun},
		{"type": "response.output_item.done", "item": item},
		{"type": "response.completed", "response": whole},
	}
}

func (a answer) chat(streamUsage bool) (whole object, events []object) {
	message, stop := object{"role": "assistant", "content": "done"}, "stop"
	if a.call != nil {
		call := object{"index": 0, "id": a.id, "type": "function", "function": object{"name": a.call.Name, "arguments": encode(a.call.Input)}}
		message, stop = object{"role": "assistant", "tool_calls": []object{call}}, "tool_calls"
	}
	usage := object{
		"prompt_tokens": a.Input + a.CacheRead, "prompt_tokens_details": object{"cached_tokens": a.CacheRead}, "completion_tokens": a.Output,
	}
	chunk := object{"id": "chat_" + a.id, "object": "chat.completion.chunk", "model": a.model}
	events = []object{
		with(chunk, object{"choices": []object{{"index": 0, "delta": message}}}),
		with(chunk, object{"choices": []object{{"index": 0, "delta": object{}, "finish_reason": stop}}}),
	}
	if streamUsage {
		events = append(events, with(chunk, object{"choices": []object{}, "usage": usage}))
	}
	choices := []object{{"index": 0, "message": message, "finish_reason": stop}}
	return with(chunk, object{"object": "chat.completion", "choices": choices, "usage": usage}), events
}

// gemini wraps the reply if it is Code Assist's.
func (a answer) gemini(wrapped bool) (whole object, events []object) {
	part := object{"text": "done"}
	if a.call != nil {
		part = object{"functionCall": object{"name": a.call.Name, "args": a.call.Input}}
	}
	whole = object{
		"candidates":   []object{{"content": object{"role": "model", "parts": []object{part}}, "finishReason": "STOP"}},
		"modelVersion": a.model,
		"usageMetadata": object{
			"promptTokenCount": a.Input + a.CacheRead, "cachedContentTokenCount": a.CacheRead, "candidatesTokenCount": a.Output,
		},
	}
	if wrapped {
		whole = object{"response": whole}
	}
	return whole, []object{whole}
}
