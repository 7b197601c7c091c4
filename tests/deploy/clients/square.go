// Squares two numbers on the server at the address given, and asks whether it is live.
package main

import (
	"context"
	"fmt"
	"os"

	"google.golang.org/grpc"

	"opkiln/inference"
	opkilnv1 "opkiln/v1"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	channel := must(grpc.Dial(os.Args[1], grpc.WithInsecure()))
	x := &opkilnv1.Tensor{Dtype: "float32", Shape: []int64{2}, Values: []float64{3, 4}}
	request := &opkilnv1.ExecuteRequest{Op: "Mul", Inputs: []*opkilnv1.Tensor{x, x}}
	squares := must(opkilnv1.NewKilnClient(channel).Execute(context.Background(), request))
	service := inference.NewGRPCInferenceServiceClient(channel)
	health := must(service.ServerLive(context.Background(), &inference.ServerLiveRequest{}))
	fmt.Println(squares.Outputs[0].Values, health.Live)
}
