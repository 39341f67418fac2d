AWSTemplateFormatVersion: "2010-09-09"
Description: A bucket, a network and least-privilege roles for osdsc on EMR. Only the stored files cost money.

Parameters:
  DataBucket:
    Type: String
    Default: ""
    Description: Optional name of another bucket, which the nodes and the caller may read.
  Zone:
    Type: Number
    Default: 0
    MinValue: 0
    MaxValue: 5
    Description: Which of the region's availability zones holds the subnet, counting from 0.

Conditions:
  HasDataBucket: !Not [!Equals [!Ref DataBucket, ""]]

Resources:
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      LifecycleConfiguration:
        Rules:
          - Status: Enabled
            AbortIncompleteMultipartUpload: {DaysAfterInitiation: 2}

  # EMR's managed policy works only in a network that carries this tag, which a default VPC does not.
  Vpc:
    Type: AWS::EC2::VPC
    Properties:
      CidrBlock: 10.77.0.0/16
      EnableDnsHostnames: true
      EnableDnsSupport: true
      Tags: [{Key: for-use-with-amazon-emr-managed-policies, Value: "true"}]
  Subnet:
    Type: AWS::EC2::Subnet
    Properties:
      VpcId: !Ref Vpc
      # A new zone replaces the subnet, and the new one is created while the old one still has its addresses.
      CidrBlock: !Select [!Ref Zone, !Cidr [10.77.0.0/16, 6, 12]]
      AvailabilityZone: !Select [!Ref Zone, !GetAZs ""]
      MapPublicIpOnLaunch: true
      Tags: [{Key: for-use-with-amazon-emr-managed-policies, Value: "true"}]
  # One group for all nodes, to which EMR adds the rules. Left to itself it makes two that name each other, and the
  # stack could then not be deleted.
  NodeGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: The nodes of osdsc clusters
      VpcId: !Ref Vpc
      Tags: [{Key: for-use-with-amazon-emr-managed-policies, Value: "true"}]
  Gateway:
    Type: AWS::EC2::InternetGateway
  GatewayAttachment:
    Type: AWS::EC2::VPCGatewayAttachment
    Properties: {VpcId: !Ref Vpc, InternetGatewayId: !Ref Gateway}
  Routes:
    Type: AWS::EC2::RouteTable
    Properties: {VpcId: !Ref Vpc}
  RouteToInternet:
    Type: AWS::EC2::Route
    DependsOn: GatewayAttachment
    Properties: {RouteTableId: !Ref Routes, DestinationCidrBlock: 0.0.0.0/0, GatewayId: !Ref Gateway}
  SubnetRoutes:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Properties: {SubnetId: !Ref Subnet, RouteTableId: !Ref Routes}

  # The nodes and the caller need the same access to files.
  FilesPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["s3:ListBucket", "s3:GetBucketLocation"]
            Resource: !GetAtt Bucket.Arn
          - Effect: Allow
            Action: ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
            Resource: !Sub ${Bucket.Arn}/*
          - !If
            - HasDataBucket
            - Effect: Allow
              Action: ["s3:ListBucket", "s3:GetBucketLocation", "s3:GetObject"]
              Resource:
                - !Sub arn:${AWS::Partition}:s3:::${DataBucket}
                - !Sub arn:${AWS::Partition}:s3:::${DataBucket}/*
            - !Ref AWS::NoValue
      Roles: [!Ref NodeRole]
      Groups: [!Ref Callers]

  NodeRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: ec2.amazonaws.com}
            Action: sts:AssumeRole
  NodeProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: !Ref NodeRole
      Roles: [!Ref NodeRole]

  ServiceRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: elasticmapreduce.amazonaws.com}
            Action: sts:AssumeRole
            Condition:
              StringEquals: {"aws:SourceAccount": !Ref "AWS::AccountId"}
      ManagedPolicyArns:
        - !Sub arn:${AWS::Partition}:iam::aws:policy/service-role/AmazonEMRServicePolicy_v2
      Policies:
        # The managed policy may pass only EMR_EC2_DefaultRole.
        - PolicyName: pass-node-role
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: iam:PassRole
                Resource: !GetAtt NodeRole.Arn
                Condition:
                  StringEquals: {"iam:PassedToService": ec2.amazonaws.com}
        # An account's first Spot request creates a role, and EMR makes that request, not the caller.
        - PolicyName: first-spot-request
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: iam:CreateServiceLinkedRole
                Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/aws-service-role/spot.amazonaws.com/*
                Condition:
                  StringEquals: {"iam:AWSServiceName": spot.amazonaws.com}

  Callers:
    Type: AWS::IAM::Group
  CallerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Groups: [!Ref Callers]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # A cluster that is being created has no id yet. Tagging one that has would put it under UseOwnClusters.
          - Sid: StartTaggedClusters
            Effect: Allow
            Action: ["elasticmapreduce:RunJobFlow", "elasticmapreduce:AddTags"]
            NotResource: !Sub arn:${AWS::Partition}:elasticmapreduce:*:*:cluster/j-*
            Condition:
              "Null": {"aws:RequestTag/osdsc:owner": "false"}
          - Sid: UseOwnClusters
            Effect: Allow
            Action:
              - elasticmapreduce:AddJobFlowSteps
              - elasticmapreduce:CancelSteps
              - elasticmapreduce:ListInstanceGroups
              - elasticmapreduce:ListSteps
              - elasticmapreduce:TerminateJobFlows
            Resource: !Sub arn:${AWS::Partition}:elasticmapreduce:${AWS::Region}:${AWS::AccountId}:cluster/*
            Condition:
              "Null": {"aws:ResourceTag/osdsc:owner": "false"}
          - Sid: FindClustersAndPrices
            Effect: Allow
            Action:
              - elasticmapreduce:DescribeCluster
              - elasticmapreduce:DescribeSecurityConfiguration
              - elasticmapreduce:ListClusters
              - elasticmapreduce:ListSupportedInstanceTypes
              - pricing:GetProducts
              - ec2:DescribeSecurityGroups
              - ec2:DescribeSubnets
              - ec2:DescribeVpcs
            Resource: "*"
          - Sid: SetIdleTimeout
            Effect: Allow
            Action: elasticmapreduce:PutAutoTerminationPolicy
            NotResource: !Sub arn:${AWS::Partition}:elasticmapreduce:*:*:cluster/j-*
          - Sid: UseRoles
            Effect: Allow
            Action: ["iam:PassRole", "iam:GetRole", "iam:ListAttachedRolePolicies", "iam:GetInstanceProfile"]
            Resource: [!GetAtt ServiceRole.Arn, !GetAtt NodeRole.Arn, !GetAtt NodeProfile.Arn]
          - Sid: FirstLaunch
            Effect: Allow
            Action: iam:CreateServiceLinkedRole
            Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/aws-service-role/*
            Condition:
              StringEquals: {"iam:AWSServiceName": elasticmapreduce.amazonaws.com}

Outputs:
  Config:
    Description: Paste this line into a config.
    Value: !Sub >-
      emr: {s3: "s3://${Bucket}/osdsc", region: ${AWS::Region}, subnet: ${Subnet},
      security_groups: {primary: ${NodeGroup}, workers: ${NodeGroup}},
      service_role: ${ServiceRole}, instance_profile: ${NodeProfile}}
  CallerGroup:
    Description: Members of this IAM group may run osdsc. For a role, attach the group's two policies.
    Value: !Ref Callers
