// Looks up rows with a deadline, or streams a slice of any size, through a generated client. The
// type and shape go to standard error, and the dense, row-major, little-endian bytes to standard
// output. In this folder:
//
//	go mod init tensorslice
//	protoc -I../../proto --go_out=module=tensorslice:. --go-grpc_out=module=tensorslice:. \
//	  ../../proto/tensorslice/v1/*.proto
//	go mod tidy
//	go run . localhost:50051 rows embeddings 7 3 7 > rows.bin
//	go run . localhost:50051 slice scans/a '10:74, ::2, -1' > patch.bin
package main

import (
	"context"
	"io"
	"log"
	"os"
	"strconv"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	pb "tensorslice/v1"
)

func batchOf(name string, operation *pb.Operation) *pb.Batch {
	source := &pb.Source{Kind: &pb.Source_Stored{Stored: &pb.StoredTensor{Name: name}}}
	return &pb.Batch{Sources: []*pb.Source{source}, Operations: []*pb.Operation{operation}}
}

// lookUp writes the rows with these ids, which must fit one reply of 4 MiB.
func lookUp(ctx context.Context, client pb.ComputeServiceClient, name string, ids []int64, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	list := &pb.IndexTerm{Kind: &pb.IndexTerm_List{List: &pb.IndexList{Positions: ids}}}
	rows := &pb.Operation{Kind: &pb.Operation_Index{Index: &pb.Index{Terms: []*pb.IndexTerm{list}}}}
	reply, err := client.Run(ctx, &pb.RunRequest{Batch: batchOf(name, rows)})
	if err != nil {
		return err
	}
	result := reply.Results[0]
	log.Println(result.DataType, result.Shape)
	_, err = out.Write(result.Data)
	return err
}

// stream writes a slice as it arrives. The bytes are whole only if it returns nil.
func stream(ctx context.Context, client pb.ComputeServiceClient, name, index string, out io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	slice := &pb.Operation{Kind: &pb.Operation_IndexText{IndexText: index}}
	replies, err := client.Stream(ctx, &pb.StreamRequest{Batch: batchOf(name, slice)})
	if err != nil {
		return err
	}
	for {
		reply, err := replies.Recv()
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		for _, result := range reply.GetManifest().GetResults() {
			log.Println(result.DataType, result.Shape)
		}
		if _, err := out.Write(reply.GetChunk().GetData()); err != nil {
			return err
		}
	}
}

// check ends the program on an error. It branches on the details, since the text may change.
func check(err error) {
	if err == nil {
		return
	}
	for _, detail := range status.Convert(err).Details() {
		info, ok := detail.(*errdetails.ErrorInfo)
		if ok && info.Reason == "INDEX_OUT_OF_RANGE" && info.Metadata["entry"] != "" {
			log.Fatalf("entry %s has the unknown id %s", info.Metadata["entry"], info.Metadata["index"])
		}
	}
	log.Fatal(err)
}

func main() {
	const usage = "usage: ADDRESS rows NAME ID... | ADDRESS slice NAME INDEX"
	log.SetFlags(0)
	if len(os.Args) < 5 {
		log.Fatal(usage)
	}
	address, command, name, rest := os.Args[1], os.Args[2], os.Args[3], os.Args[4:]
	connection, err := grpc.Dial(address, grpc.WithInsecure())
	check(err)
	defer connection.Close()
	client := pb.NewComputeServiceClient(connection)

	switch {
	case command == "rows":
		ids := make([]int64, len(rest))
		for i, text := range rest {
			ids[i], err = strconv.ParseInt(text, 10, 64)
			check(err)
		}
		check(lookUp(context.Background(), client, name, ids, os.Stdout))
	case command == "slice" && len(rest) == 1:
		check(stream(context.Background(), client, name, rest[0], os.Stdout))
	default:
		log.Fatal(usage)
	}
}
