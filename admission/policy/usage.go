package policy

// Usage is what a request to a model used, or is expected to. Like those of
// Tokens, its fields are in the order of their JSON names, as evidence needs.
type Usage struct {
	Cost Money `json:"cost_usd"`
	// Estimated is true if the vendor did not say what was used.
	Estimated bool `json:"estimated,omitzero"`
	// ListPrice is true if a subscription pays, so that Cost is not what is billed.
	ListPrice bool   `json:"list_price,omitzero"`
	Model     string `json:"model"`
	Tokens    Tokens `json:"tokens"`
	// UnknownModel is true if Cost rests on a high price that stands in for the model's.
	UnknownModel bool `json:"unknown_model,omitzero"`
}

// Tokens counts each token once: Input leaves out those of the cache, and Output includes thinking.
type Tokens struct {
	CacheRead  int64 `json:"cache_read"`
	CacheWrite int64 `json:"cache_write"`
	Input      int64 `json:"input"`
	Output     int64 `json:"output"`
}

// ModelSpend adds up the requests to one model. It has a mark of [Usage] if any of them has.
type ModelSpend struct {
	Usage
	Requests      int64 `json:"requests"`
	EstimatedCost Money `json:"estimated_usd,omitzero"` // the part of Cost that is estimated
}

// Add returns the sum of s and more, under the name of s. Nothing overflows or is negative.
func (s ModelSpend) Add(more ModelSpend) ModelSpend {
	s.Cost, s.EstimatedCost = sum(s.Cost, more.Cost), sum(s.EstimatedCost, more.EstimatedCost)
	s.Requests = sum(s.Requests, more.Requests)
	s.Estimated, s.ListPrice = s.Estimated || more.Estimated, s.ListPrice || more.ListPrice
	s.UnknownModel = s.UnknownModel || more.UnknownModel
	t, u := s.Tokens, more.Tokens
	s.Tokens = Tokens{sum(t.CacheRead, u.CacheRead), sum(t.CacheWrite, u.CacheWrite), sum(t.Input, u.Input), sum(t.Output, u.Output)}
	return s
}

func sum[T ~int64](a, b T) T {
	most := T(MaxMoney)
	return min(a+min(max(b, 0), most), most)
}
